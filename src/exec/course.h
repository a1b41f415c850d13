/* One thread's way through a job: lane after lane, and in each a pipeline of tiles. Between hosts
 * it leaves the work to the relay. */
#pragma once

#include "exec/comm.h"
#include "exec/series.h"

typedef enum af_progress { AF_BLOCKED, AF_MOVED, AF_ENDED } af_progress;

typedef struct af_course {
    allfold_comm *comm;
    int kind; /* of the call: an allfold_kind or an AF_KIND */
    int lane_index, lane_stride;
    allfold_status status;  /* once it has ended */
    int64_t began, working; /* for the log */
    af_series *series;      /* if set, `work.job` is one of its jobs, or nullptr between them */

    /* In the current lane: */
    af_lane *lane;
    af_work work;
    af_signature signature; /* the job's, with the checksums of this lane's elements */
    size_t tile_length, eager_bytes;
    uint64_t tiles, lookahead;
    uint64_t done[AF_STAGES];
    int met;     /* ranks whose notices have been checked */
    int awaited; /* the rank to wait for when blocked */
    bool announced, acquainted;
    bool borrows; /* some peer lends its buffers */
} af_course;

/* The job's lanes `first`, `first + stride` and so on. Does no work yet. */
void af_course_begin(af_course *course, allfold_comm *comm, const af_job *job, int first,
                     int stride);

/* Never waits, and does at most one tile of each stage. An error fails the communicator. */
af_progress af_course_advance(af_course *course);

/* For a course that is blocked: the bell to sleep on, and what to do after each sleep. */
af_bell *af_course_bell(const af_course *course);
af_progress af_course_patrol(af_course *course, int64_t stalled);

/* No bell tells when a device is done, and no rank is to blame for the wait. */
static inline bool af_course_awaits_device(const af_course *course) {
    return !course->work.job;
}

constexpr int64_t AF_DEVICE_SLICE = 100 * AF_MICROSECOND;

/* For a course that has ended, or is given up. */
static inline void af_course_close(af_course *course) {
    if (AF_UNLIKELY(course->series))
        course->series->close(course->series);
}

/* Begins a course and advances it to its end. */
allfold_status af_course_run(allfold_comm *comm, const af_job *job, int first, int stride);

/* During a long wait: takes in messages that nobody has asked for yet, so that their senders can go
 * on. Returns whether there were any. */
bool af_empty_inbox(allfold_comm *comm);
