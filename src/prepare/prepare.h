/* Checks a call's arguments, and turns a collective into a job. */
#pragma once

#include "exec/job.h"

/* Copies a caller's struct that starts with its size: fields that it lacks become zero, and fields
 * that this version lacks must be zero. */
allfold_status af_read_struct(void *ours, size_t our_size, const void *theirs, const char *name);

/* What a job depends on besides the call. */
typedef struct af_context {
    const af_isa *isa;
    int rank, size, lanes;
    af_algorithm algorithm;
    bool crowded;

    /* If not 0, `in` is a partial result in the wire's type, of this many inputs plus one. */
    uint64_t prefolded_extra_inputs;
} af_context;

/* The call must outlive the job. */
allfold_status af_prepare(af_job *job, const allfold_call *call, const af_context *context);

/* A job that tells the peers that this rank's arguments were bad. */
void af_prepare_refusal(af_job *job, const af_error *error);

allfold_status af_check_message(const allfold_call *call, int size);

static inline bool af_is_message(const allfold_call *call) {
    return call->kind == ALLFOLD_SEND || call->kind == ALLFOLD_RECEIVE;
}
