/* Sampled checksums of the residual and the weight that ALLFOLD_EQUAL_ON_ALL_RANKS declares equal.
 * They travel in the signature. */
#pragma once

#include "exec/job.h"

/* The jobs of a call on device buffers have the flag only in their signature, so they need none. */
static inline bool af_needs_checksums(const af_job *job) {
    return job->signature.detail.epilogue & job->call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS;
}

/* Sets the checksums for output elements [first, end). Call it when those are about to be computed:
 * before, an earlier call may still write the residual; and a residual that is also the output is
 * written by peers as soon as they have the signature, and by other lanes outside the range. */
void af_compute_checksums(af_detail *detail, const af_job *job, size_t first, size_t end);
