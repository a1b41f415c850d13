/* Checks a call's residual and norm. */
#pragma once

#include "exec/job.h"

allfold_status af_prepare_some_epilogue(af_job *job, const af_isa *isa);

/* The job's fold and sides are set. */
static inline allfold_status af_prepare_epilogue(af_job *job, const af_isa *isa) {
    const allfold_call *call = job->call;
    if (AF_LIKELY(!call->residual && !call->weight && !call->normed))
        return ALLFOLD_OK;
    return af_prepare_some_epilogue(job, isa);
}
