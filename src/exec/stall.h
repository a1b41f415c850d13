/* Says what a long wait is for, so that a deadlock can be found: see join/vigil.h. */
#pragma once

#include "exec/comm.h"
#include "join/vigil.h"

/* The started calls of this process that wait for the caller's streams. A device can end such a
 * wait, so while there is one, no wait of the process is part of a deadlock. */
extern _Atomic int af_device_wait_count;

/* After a sleep in such a wait: an error if the communicator has failed, or `stalled` is past the
 * timeout. */
allfold_status af_check_stream_wait(af_roster *roster, int64_t stalled, int64_t timeout);

/* Call after a sleep, while the wait is blocked: for `letter`, or if that is nullptr for the
 * current collective. `blocking`: no other thread may use the communicator meanwhile. */
AF_COLD allfold_status af_note_stall(af_vigil *vigil, allfold_comm *comm, const af_letter *letter,
                                     bool blocking, int64_t stalled);
