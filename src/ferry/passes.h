/* The device passes that a job's buffers, types and epilogue amount to. */
#pragma once

#include "device/fold.h"
#include "exec/job.h"

static inline af_operands af_get_operands(const af_side *side, size_t first) {
    return (af_operands){side->buffers, side->buffer_count, first, side->strides};
}

/* These three have no operands yet. The first keeps the bits of elements of `size` bytes. */
af_device_pass af_get_copy_pass(const af_job *job, size_t size);
af_device_pass af_get_input_pass(const af_job *job); /* from a rank's inputs to what it offers */
af_device_pass af_pass_over_ranks(const af_job *job);

/* Whether a rank offers its one input with no conversion. */
bool af_offers_input_unchanged(const af_job *job);

/* From element `first` of the call on. */
void af_add_residual(af_device_pass *pass, const af_job *job, size_t first);
void af_add_norm(af_device_pass *pass, const af_job *job, size_t first);

/* The job's final fold and epilogue, on all of the caller's buffers. On one rank that is the whole
 * job. */
af_device_pass af_get_local_pass(const af_job *job);
