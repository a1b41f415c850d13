/* How a job is cut into lanes, parts and tiles. The results depend only on what all ranks agree on,
 * and none of them changes a result's bits. */
#pragma once

#include "exec/step.h"

/* Whether an even call travels in the notices, if a rank's input has `bytes`. */
static inline bool af_is_carried(af_algorithm algorithm, size_t bytes) {
    return bytes <= (algorithm == AF_SHARDED ? 0 : AF_CARRY_BYTES);
}

/* Cuts fall between cache lines of a buffer that starts on one. */
static inline size_t af_granule(const af_job *job) {
    return af_max(AF_LINE >> __builtin_ctzll(job->out.size), 1);
}

/* Sets the job's algorithm, its number of lanes and whether it is carried. */
void af_cut_job(af_job *job, int size, int lanes, af_algorithm forced, bool crowded);

/* Sets the work's parts for one lane. `offsets` has room for two for each rank. */
void af_cut_parts(af_work *work, int lane, size_t *offsets);

/* The elements of each part that make a tile. */
size_t af_tile_length(const af_work *work, bool crowded);

/* How many tiles a rank may have offered and not finished. Two keep a peer that runs at the same
 * time busy, and leave the most cache to the caller's buffers. */
static inline uint64_t af_lookahead(const af_work *work, bool crowded) {
    return (work->plan->has_replies || work->plan->is_mutual) && !crowded ? 2 : AF_RING;
}
