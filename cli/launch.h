/* Starts local ranks and sees them all to their end. */
#pragma once

#include "placement.h"

/* Each rank is a forked process that calls `body`, which execs or returns an exit status. `where`
 * may be nullptr. With `keeps_going`, a rank that fails does not end the job. Returns its exit
 * status.
 */
int launch(int ranks, const placement *where, bool keeps_going, int (*body)(void *context),
           void *context);
