/* What a communicator holds. api/comm.c makes and destroys it. */
#pragma once

#include "exec/lane.h"
#include "exec/mail.h"
#include "exec/relay.h"
#include "team/team.h"

/* What a communicator hands on to those that are split from it. */
typedef struct af_settings {
    const af_isa *isa;
    af_algorithm algorithm, algorithm_between_hosts;
    int64_t timeout;
    bool log, simulated;
    bool crowded; /* threads outnumber cores; the same on all ranks */
} af_settings;

TAILQ_HEAD(af_requests, allfold_request);

struct allfold_comm {
    af_roster roster;
    af_settings settings;
    af_porter *porter;  /* if the job has a network */
    af_relay *relay;    /* if it spans hosts; then it has no lanes */
    af_segment segment; /* the roster, the inboxes, and the first lane's channel or the pipes */
    int lane_count;
    af_lane *lanes[AF_MOST_THREADS];
    af_team *team;
    struct af_harbour *harbour;             /* from the first call on device buffers on */
    struct af_workspace *_Atomic workspace; /* from the first stream-ordered call on */
    bool has_shrunk, has_left;

    /* A blocking collective runs without the lock, if none is queued before it. */
    _Atomic int queued;
    _Atomic int pending; /* requests that have not ended */
    _Atomic int drivers; /* callers that are advancing them, so that the service thread need not */

    pthread_mutex_t lock;           /* guards the following, and the lanes while any are queued */
    struct af_requests collectives; /* in order of calling; the first is under way */
    struct af_requests others;      /* messages, and requests that have ended */
    af_mail mail;
    TAILQ_HEAD(, af_staged_message) staged_messages; /* that wait for their streams */

    bool served; /* these two belong to the service thread's list */
    LIST_ENTRY(allfold_comm) service_link;
};
