/* Start-up between the processes of one host. The first makes the arena and hands it out at the
 * door; everything else is settled in the arena's head.
 *
 *     status = af_meet_begin(&meeting);      gives meeting.arena
 *     if so, status = the caller's own preparation in the arena;
 *     status = af_meet_end(&meeting, status);      waits for all ranks, and shares any failure
 */
#pragma once

#include "join/arena.h"
#include "join/identity.h"

/* The caller sets the first group of fields, zeroes the rest, and releases the arena. */
typedef struct af_meeting {
    af_identity identity;
    int64_t timeout;
    const int *leaders; /* as in af_assembly; nullptr if all ranks are known to be on this host */
    const uint64_t *beacons;

    af_arena *arena;
    af_descriptor door;
    int64_t began, looked, looks;
} af_meeting;

static inline int af_meeting_leader(const af_meeting *meeting) {
    return meeting->leaders ? meeting->leaders[meeting->identity.rank] : 0;
}

allfold_status af_meet_begin(af_meeting *meeting);
allfold_status af_meet_end(af_meeting *meeting, allfold_status prepared);
