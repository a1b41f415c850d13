#include "prepare/epilogue.h"

#include <math.h>

#include "prepare/sides.h"

static allfold_status prepare_residual(af_job *job, const af_isa *isa) {
    const allfold_call *call = job->call;
    const bool one_row = call->flags & ALLFOLD_RESIDUAL_ROW;
    job->signature.detail.epilogue |= AF_HAS_RESIDUAL | (call->flags & ALLFOLD_RESIDUAL_ROW);
    af_fold_set(&job->add, isa, job->fold.out, ALLFOLD_SUM, job->fold.out, 0);
    if (one_row)
        return ALLFOLD_OK;
    job->residual_stride = call->residual_stride ? call->residual_stride : call->columns;
    if (!call->residual_stride)
        return ALLFOLD_OK;
    return af_check_strides("residual", (allfold_strides){job->residual_stride, 1}, call->count,
                            call->columns, job->out.size, false);
}

static allfold_status prepare_norm(af_job *job, const af_isa *isa) {
    const allfold_call *call = job->call;
    const allfold_type type = job->fold.out;
    const allfold_type weight_type = call->weight_type ? call->weight_type : type;
    if (!call->weight || !call->normed)
        return af_bad_argument("%s is NULL, but RMSNorm needs both weight and normed",
                               call->weight ? "normed" : "weight");
    if (weight_type != type && weight_type != ALLFOLD_F32)
        return af_bad_argument("weight_type must be f32 or the output's type, %s",
                               af_types[type].name);
    if (!isfinite(call->eps) || isless(call->eps, 0))
        return af_bad_argument("eps is %g, but must be finite and not negative", call->eps);
    af_detail *detail = &job->signature.detail;
    detail->epilogue |= AF_HAS_NORM | (call->flags & ALLFOLD_ROUND_BEFORE_WEIGHT);
    detail->weight_type = weight_type;
    detail->eps = call->eps;
    job->norm = isa->norm(type);
    job->normed_stride = call->normed_stride ? call->normed_stride : call->columns;
    return af_check_strides("normed", (allfold_strides){job->normed_stride, 1}, call->count,
                            call->columns, job->out.size, true);
}

allfold_status af_prepare_some_epilogue(af_job *job, const af_isa *isa) {
    const allfold_call *call = job->call;
    if (call->kind != ALLFOLD_ALLREDUCE)
        return af_bad_argument("%s takes no residual, weight or normed", af_kind_name(call->kind));
    if (call->combine || af_types[call->type].class != AF_FLOAT)
        return af_bad_argument("an epilogue needs a float type, but type is %s",
                               af_types[call->type].name);
    if (call->count == 0) /* an empty residual or normed may be nullptr on some ranks only */
        return ALLFOLD_OK;

    const bool has_norm = call->weight || call->normed;
    const bool shaped = has_norm || (call->flags & ALLFOLD_RESIDUAL_ROW);
    if (shaped || call->residual_stride) {
        if (!call->columns || call->count % call->columns)
            return af_bad_argument("columns is %zu, but the epilogue needs whole rows in a count "
                                   "of %zu",
                                   call->columns, call->count);
        job->by_rows = true;
    }
    job->signature.detail.columns = shaped ? call->columns : 0;
    job->signature.detail.epilogue = call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS;
    if (call->residual)
        AF_TRY(prepare_residual(job, isa));
    return has_norm ? prepare_norm(job, isa) : ALLFOLD_OK;
}
