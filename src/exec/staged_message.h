/* Messages in device buffers, which travel through a copy in host memory. The copy is made once the
 * work that the stream held at the start of the call has ended. The caller holds the communicator's
 * lock. */
#pragma once

#include "exec/comm.h"

typedef struct af_staged_message {
    af_letter *letter;
    allfold_stream stream; /* with no device: a send from the host that must not overtake one */
    void *event, *device_buffer;
    char *host_buffer;
    bool is_queued;
    void (*delivered)(af_letter *letter); /* of a receive, once its copy is on the device */
    TAILQ_ENTRY(af_staged_message) link;
} af_staged_message;

/* In place of af_mail_begin, for a letter whose buffer is on the device of `stream`, or for any
 * send while the communicator's `staged_messages` has others. `stream` may be nullptr. */
allfold_status af_begin_staged_message(allfold_comm *comm, af_staged_message *message,
                                       af_letter *letter, const allfold_stream *stream);

/* For a receive whose data has arrived in the host's copy. */
void af_queue_staged_message(allfold_comm *comm, af_staged_message *message);

/* Never waits for the caller's streams. Returns whether anything happened. */
bool af_advance_staged_messages(allfold_comm *comm);

/* However the message has ended. */
void af_release_staged_message(allfold_comm *comm, af_staged_message *message);
