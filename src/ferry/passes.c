/* The device passes that a job amounts to. */
#include "ferry/passes.h"

#include "fold/accumulator.h"

static bool is_reduction(const af_job *job) {
    return af_shape_of(job->recipe.kind).reduces;
}

static allfold_type get_input_type(const allfold_call *call) {
    return call->accumulator ? af_get_partial_results(call->accumulator).type : call->type;
}

bool af_offers_input_unchanged(const af_job *job) {
    return !is_reduction(job) ||
           (job->in.buffer_count == 1 && get_input_type(job->call) == job->wire_type);
}

af_device_pass af_get_copy_pass(const af_job *job, size_t size) {
    const allfold_type type = af_get_copy_type(size);
    return (af_device_pass){type, type, ALLFOLD_SUM, .columns = job->call->columns};
}

af_device_pass af_get_input_pass(const af_job *job) {
    const allfold_call *call = job->call;
    if (af_offers_input_unchanged(job))
        return af_get_copy_pass(job, job->in.size);
    return (af_device_pass){get_input_type(call), job->wire_type, call->op,
                            .columns = call->columns, .is_chain = call->accumulator};
}

af_device_pass af_pass_over_ranks(const af_job *job) {
    return (af_device_pass){job->wire_type, job->fold.out, job->fold.op, job->fold.divisor,
                            .columns = job->call->columns};
}

/* Dense rows need no division to be found. */
static af_operands get_rows(const af_job *job, const void *buffer, size_t first, size_t stride) {
    const bool is_dense = stride == job->call->columns || !job->by_rows;
    return (af_operands){buffer, 1, first,
                         is_dense ? (allfold_strides){} : (allfold_strides){stride, 1}};
}

void af_add_residual(af_device_pass *pass, const af_job *job, size_t first) {
    if (job->call->residual)
        pass->residual = get_rows(job, &job->call->residual, first, job->residual_stride);
}

void af_add_norm(af_device_pass *pass, const af_job *job, size_t first) {
    const allfold_call *call = job->call;
    if (!job->norm)
        return;
    pass->normed = get_rows(job, &call->normed, first, job->normed_stride);
    pass->weight = call->weight;
    pass->f32_weight = call->weight_type == ALLFOLD_F32;
    pass->round_before_weight = call->flags & ALLFOLD_ROUND_BEFORE_WEIGHT;
    pass->eps = call->eps;
}

af_device_pass af_get_local_pass(const af_job *job) {
    af_device_pass pass = af_get_copy_pass(job, job->out.size);
    if (is_reduction(job)) {
        pass = af_pass_over_ranks(job);
        pass.in = job->fold.in;
        pass.is_chain = job->fold.chain;
    }
    pass.count = job->out.counts ? *job->out.counts : job->out.length;
    pass.sources = af_get_operands(&job->in, job->in.offsets ? *job->in.offsets : 0);
    pass.destinations = af_get_operands(&job->out, job->out.offsets ? *job->out.offsets : 0);
    af_add_residual(&pass, job, 0);
    af_add_norm(&pass, job, 0);
    return pass;
}
