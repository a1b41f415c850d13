/* Calls that are in flight, and the waiting for them. */
#pragma once

#include "exec/course.h"

struct allfold_request {
    allfold_comm *comm;
    _Atomic bool ended;
    allfold_status status;
    bool is_message;
    bool detached;  /* nobody will wait for it, so it is freed when it ends */
    bool blocking;  /* it stands for a blocking call */
    int64_t polled; /* when a test last looked at the peers */
    void (*on_success)(void *context);
    void *success_context;
    TAILQ_ENTRY(allfold_request) link;
    union {
        struct {
            af_course course;
            int64_t stalled_since;
        };
        struct {
            af_letter letter;
            allfold_receipt *receipt;
            struct af_staged_message *staged; /* or nullptr */
        };
    };
};

/* These two take a request with any contents, and do what can be done of the call at once. A
 * detached request may be gone afterwards. */
void af_request_collective(allfold_request *request, allfold_comm *comm, const af_job *job,
                           bool detached);
void af_request_message(allfold_request *request, allfold_comm *comm, const allfold_call *call);

/* Advances the communicators of the requests, which may be nullptr but not all, until one of them
 * has ended. Returns its index. */
int af_request_wait(allfold_request *const *requests, int count);

/* Advances the request's communicator as far as it goes without waiting. */
void af_request_poll(allfold_request *request);

/* Waits until the request has ended, takes it from its communicator, and returns its status. */
allfold_status af_request_finish(allfold_request *request);

/* A blocking send or receive. */
allfold_status af_request_run_message(allfold_comm *comm, const allfold_call *call);

/* Waits until all collectives that were started have ended. */
void af_request_drain(allfold_comm *comm);

/* For destroying: fails the communicator if peers depend on a request, and frees them all. */
void af_request_abandon(allfold_comm *comm);

/* For the service thread, which holds the lock. Returns whether anything happened, and else sets
 * the bell to sleep on. `slept`: look at peers and deadlines too. */
bool af_request_serve(allfold_comm *comm, bool slept, af_bell **bell);
