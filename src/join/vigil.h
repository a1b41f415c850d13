/* Finds deadlocks. A thread whose wait is long keeps a vigil, and its process reports whether it is
 * stuck: whether none of its threads could make another call of this job. That is so if all its
 * threads keep a vigil, or if each of its communicators is inside a blocking call that does.
 *
 * The job's lowest living member reads all reports, twice. If all are stuck and unchanged, and
 * every waiter has looked again in between, nothing can ever happen.
 */
#pragma once

#include "join/arena.h"

typedef struct af_vigil {
    af_arena *arena; /* nullptr, at first, if it is not being kept */
    bool occupies;   /* a communicator */
    bool condemned;
    int64_t looks[2]; /* the last, and the one before; it was blocked at both */
    char text[128];   /* who waits in what for whom */
    LIST_ENTRY(af_vigil) link;
} af_vigil;

/* What the service thread has done: it too must have looked, and found nothing to do. */
typedef struct af_background {
    uint64_t moves;
    int64_t looked;
} af_background;

/* Call after each sleep, with `occupies` and `text` set. `investigates`: the reports are all in
 * this arena; otherwise the porter reads them. */
allfold_status af_vigil_keep(af_vigil *vigil, af_arena *arena, af_background background,
                             bool investigates);

/* A peer may hear the verdict first, and go. This puts the verdict in place of that error. */
allfold_status af_vigil_explain(af_arena *arena, allfold_status status);

void af_vigil_close(af_vigil *vigil);

/* Call when anything has happened, and before the wait ends. */
static inline void af_vigil_end(af_vigil *vigil) {
    if (AF_UNLIKELY(vigil->arena))
        af_vigil_close(vigil);
}

/* ---- For whoever investigates -------------------------------------------------------------- */

typedef struct af_stall_report {
    uint64_t state; /* odd if stuck; changes with anything that happens */
    int64_t age;    /* every waiter has made a whole look since so long ago */
    char text[AF_STALL_TEXT_BYTES];
} af_stall_report;

af_stall_report af_stall_report_of(af_arena *arena, int member);

/* Whether to read reports now. If so, it starts a reading at `first_member`. */
bool af_inquiry_begin(af_inquiry *inquiry, int first_member);

/* Takes the report of inquiry->member. If that is not stuck, the inquiry ends with false. */
bool af_inquiry_add(af_inquiry *inquiry, const af_stall_report *report);

/* After the last report: whether there is a deadlock, which inquiry->text then describes. */
bool af_inquiry_concludes(af_inquiry *inquiry);

/* Fails all waits that the member has a vigil for. */
void af_condemn(af_arena *arena, int member, const char *verdict);
