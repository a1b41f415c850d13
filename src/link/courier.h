/* Envelopes to and from ranks on other hosts. Each direction has a connection of its own: a process
 * that exits with unread data resets that connection, and what it had sent on it could be lost. */
#pragma once

#include "link/inbox.h"
#include "link/line.h"

enum { AF_PARCEL_BYTES = 128 * 1024 }; /* the most data after one envelope */

/* Starts zeroed. */
typedef struct af_courier {
    af_line *line;
    struct af_correspondent *peers;
    struct pollfd *polled;
    int turn; /* the next source to look at */
} af_courier;

allfold_status af_courier_open(af_courier *courier, af_line *line);
void af_courier_close(af_courier *courier);

/* Call again with the same envelope and data until `sent`. */
allfold_status af_courier_send(af_courier *courier, int peer, const af_envelope *envelope,
                               const void *data, bool *moved, bool *sent);

/* Sets `data`, which lasts until the next call, if a whole envelope has come. Its source and length
 * have been checked. */
allfold_status af_courier_receive(af_courier *courier, af_envelope *envelope, const char **data,
                                  bool *moved);

/* An error if the peer is gone, and all that it sent has been received. */
allfold_status af_courier_check(af_courier *courier, int peer, const char *doing);

/* Whether an envelope from the network is one that Allfold could have sent. */
bool af_envelope_is_valid(const af_envelope *envelope);
