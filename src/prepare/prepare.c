#include "prepare/prepare.h"

#include <string.h>

#include "device/accumulator.h"
#include "exec/cut.h"
#include "prepare/epilogue.h"
#include "prepare/overlap.h"
#include "prepare/sides.h"
#include "prepare/streams.h"

enum {
    KNOWN_FLAGS = ALLFOLD_UNEVEN | ALLFOLD_RESIDUAL_ROW | ALLFOLD_ROUND_BEFORE_WEIGHT |
                  ALLFOLD_EQUAL_ON_ALL_RANKS | ALLFOLD_STREAM_ORDERED
};

/* An output this large would not stay in the caches, so fetching its lines first is a waste. */
constexpr size_t uncached_bytes = 24 * AF_KIB * AF_KIB;

allfold_status af_read_struct(void *ours, size_t our_size, const void *theirs, const char *name) {
    const size_t their_size = *(const size_t *)theirs, sane = 4096;
    if (their_size < 2 * sizeof(size_t) || their_size > sane)
        return af_bad_argument("struct_size is %zu, but must be sizeof(%s)", their_size, name);
    for (size_t i = our_size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                           "the %s uses a field that Allfold " ALLFOLD_VERSION " does not have",
                           name);
    memset(ours, 0, our_size);
    memcpy(ours, theirs, af_min(our_size, their_size));
    return ALLFOLD_OK;
}

/* ---- Types and operators ------------------------------------------------------------------- */

static allfold_status prepare_move(af_job *job) {
    const allfold_call *call = job->call;
    AF_TRY(af_check_type(call->type));
    if (call->out_type || call->inputs || call->outputs || call->accumulator || call->combine ||
        call->element_size)
        return af_bad_argument("%s is no reduction, so it takes no out_type, ins, outs, "
                               "accumulator, combine or element_size",
                               af_kind_name(call->kind));
    job->in.size = job->wire_size = job->out.size = af_types[call->type].size;
    return ALLFOLD_OK;
}

static allfold_status prepare_custom(af_job *job, const af_isa *isa) {
    const allfold_call *call = job->call;
    if (call->op != ALLFOLD_CUSTOM)
        return af_bad_argument("combine is set, so op must be ALLFOLD_CUSTOM");
    if (call->out_type || call->accumulator || call->residual || call->weight)
        return af_bad_argument("ALLFOLD_CUSTOM takes no out_type, accumulator or epilogue");
    if (call->type || !call->element_size)
        AF_TRY(af_check_type(call->type));
    size_t size = call->element_size ? call->element_size : af_types[call->type].size;
    if (size > AF_LARGEST_ELEMENT)
        return af_bad_argument("element_size is %zu, but may be at most %d", size,
                               AF_LARGEST_ELEMENT);
    job->in.size = job->wire_size = job->out.size = size;
    job->signature.detail.element_size = size;
    job->fold = job->prefold = (af_fold){
        .isa = isa, .combine = call->combine, .context = call->context, .element_size = size};
    job->recipe.prefolds = call->inputs > 1;
    return ALLFOLD_OK;
}

static allfold_status prepare_accumulator(const allfold_call *call) {
    const allfold_accumulator *a = call->accumulator;
    if (call->in || call->inputs || call->in_strides.row || call->in_strides.column)
        return af_bad_argument("a call with an accumulator takes no in, ins or in_strides");
    if (a->type != call->type || a->op != call->op)
        return af_bad_argument("the call is a %s of %s, but the accumulator holds a %s of %s",
                               af_ops[call->op].name, af_types[call->type].name, af_ops[a->op].name,
                               af_types[a->type].name);
    if (af_is_on_device(call))
        return af_prepare_device_accumulator(call->accumulator, *call->streams);
    return af_prepare_host_accumulator(call->accumulator);
}

static allfold_status prepare_fold(af_job *job, const af_context *context) {
    const allfold_call *call = job->call;
    const allfold_type type = call->type, out = call->out_type ? call->out_type : type;
    if (call->inputs < 0 || call->inputs > AF_MOST_BUFFERS || call->outputs < 0 ||
        call->outputs > AF_MOST_BUFFERS)
        return af_bad_argument("inputs is %d and outputs is %d, but each must be from 0 to %d",
                               call->inputs, call->outputs, AF_MOST_BUFFERS);
    job->signature.detail.extra_inputs = call->inputs ? call->inputs - 1 : 0;
    if (call->combine)
        return prepare_custom(job, context->isa);
    AF_TRY(af_check_op(type, call->op));
    if (call->element_size)
        return af_bad_argument("element_size is only for ALLFOLD_CUSTOM");
    if (out != type && !af_narrows(type, out))
        return af_bad_argument("out_type can only narrow f32 to f16 or bf16, or f64 to f32");

    allfold_type source = type;
    int sources = (int)af_max(call->inputs, 1);
    if (call->accumulator) {
        AF_TRY(prepare_accumulator(call));
        job->signature.detail.extra_inputs = call->accumulator->inputs - 1;
        const af_partial_results partials = af_get_partial_results(call->accumulator);
        source = partials.type;
        sources = partials.count;
    }
    const bool is_prefolded = context->prefolded_extra_inputs;
    const uint64_t inputs =
        1 + (is_prefolded ? context->prefolded_extra_inputs : job->signature.detail.extra_inputs);
    const allfold_type wire =
        inputs != 1 ? af_get_partial_type(type, call->op, inputs * context->size) : type;
    if (is_prefolded)
        source = wire;
    const bool alone = context->size == 1;
    job->signature.detail.out_type = out == type ? 0 : out;
    job->in.size = af_types[source].size;
    job->wire_type = wire;
    job->wire_size = af_types[wire].size;
    job->out.size = af_types[out].size;
    job->recipe.prefolds = !alone && (sources > 1 || source != wire);
    af_fold_set(&job->fold, context->isa, alone ? source : wire, call->op, out,
                inputs * context->size);
    job->fold.chain = alone && call->accumulator;
    if (job->recipe.prefolds) {
        af_fold_set(&job->prefold, context->isa, source, call->op, wire, 0);
        job->prefold.chain = call->accumulator;
    }
    return ALLFOLD_OK;
}

/* ---- Calls --------------------------------------------------------------------------------- */

static allfold_status check_rank(const char *name, int rank, int size) {
    if (rank < 0 || rank >= size)
        return af_bad_argument("%s is %d, but the ranks are 0 to %d", name, rank, size - 1);
    return ALLFOLD_OK;
}

static size_t written_bytes(const af_job *job, int size) {
    size_t count = job->out.offsets ? 0 : job->out.length;
    for (int part = 0; job->out.offsets && part < size; part++)
        count += job->out.counts[part];
    return count * job->out.size;
}

/* Only the folds are left unset, for they are large and each is set before it is used. */
static void start_job(af_job *job, const allfold_call *call) {
    memset(job, 0, offsetof(af_job, fold));
    job->call = call;
    job->recipe.kind = job->signature.headline.kind = call->kind;
}

static void prepare_barrier(af_job *job) {
    static const allfold_call bare = {.kind = ALLFOLD_BARRIER};
    start_job(job, &bare);
    job->recipe.algorithm = job->signature.headline.algorithm = AF_DIRECT;
    job->lanes = 1;
    job->carried = true;
}

void af_prepare_refusal(af_job *job, const af_error *error) {
    prepare_barrier(job);
    job->signature.headline.kind = AF_KIND_REFUSED;
    job->refusal = error->message;
}

allfold_status af_prepare(af_job *job, const allfold_call *call, const af_context *context) {
    const allfold_kind kind = call->kind;
    if (kind == ALLFOLD_BARRIER) {
        prepare_barrier(job);
        return ALLFOLD_OK;
    }
    if (kind < ALLFOLD_ALLREDUCE || kind > ALLFOLD_BARRIER)
        return af_bad_argument("kind is %d, which is no allfold_kind", (int)kind);
    if (call->flags & ~KNOWN_FLAGS)
        return af_bad_argument("flags has the unknown bits 0x%x", call->flags & ~KNOWN_FLAGS);
    const bool is_on_device = af_is_on_device(call);
    if (AF_UNLIKELY(is_on_device))
        AF_TRY(af_check_stream_list(call));
    else if (AF_UNLIKELY(call->flags & ALLFOLD_STREAM_ORDERED))
        return af_bad_argument("flags has ALLFOLD_STREAM_ORDERED, but streams is NULL");
    start_job(job, call);

    af_headline *headline = &job->signature.headline;
    const af_shape shape = af_shape_of(kind);
    AF_TRY(shape.reduces ? prepare_fold(job, context) : prepare_move(job));
    headline->type = call->type;
    headline->op = shape.reduces ? call->op : 0;
    if (shape.root_in || shape.root_out) {
        AF_TRY(check_rank("root", call->root, context->size));
        headline->root = job->recipe.root = call->root;
    }
    AF_TRY(af_prepare_sides(job, context->rank, context->size));
    headline->count = af_job_is_uneven(job) ? 0 : call->count;
    AF_TRY(af_prepare_epilogue(job, context->isa));

    const af_detail *detail = &job->signature.detail;
    if (detail->extra_inputs || detail->element_size || detail->out_type || detail->epilogue)
        headline->form |= AF_FORM_DETAILED;
    if (AF_UNLIKELY(is_on_device))
        AF_TRY(af_check_streams(job, context->size));
    af_cut_job(job, context->size, is_on_device ? 1 : context->lanes,
               is_on_device ? AF_SHARDED : context->algorithm, context->crowded);
    if (!shape.reduces && !job->by_rows && written_bytes(job, context->size) >= uncached_bytes &&
        !(shape.parted_in && call->in == call->out))
        job->stream = context->isa->stream;
    return af_judge_overlap(job, context->rank, context->size);
}

allfold_status af_check_message(const allfold_call *call, int size) {
    const bool is_send = call->kind == ALLFOLD_SEND;
    AF_TRY(af_check_type(call->type));
    if (is_send || call->peer != ALLFOLD_ANY)
        AF_TRY(check_rank("peer", call->peer, size));
    if (call->tag < 0 && (is_send || call->tag != ALLFOLD_ANY))
        return af_bad_argument("tag is %d, but must not be negative", call->tag);
    if (call->count > (size_t)PTRDIFF_MAX / af_types[call->type].size)
        return af_bad_argument("count is %zu, which is more than memory can hold", call->count);
    if (call->count && !(is_send ? call->in : call->out))
        return af_bad_argument("%s is NULL, but count is %zu", is_send ? "in" : "out", call->count);
    if (af_is_on_device(call))
        AF_TRY(af_check_message_stream(call));
    if (call->flags & ~(af_is_on_device(call) ? ALLFOLD_STREAM_ORDERED : 0) ||
        call->in_strides.row || call->in_strides.column || call->out_strides.row ||
        call->out_strides.column || call->inputs || call->outputs || call->accumulator ||
        call->out_type || call->element_size || call->residual || call->weight || call->threads > 1)
        return af_bad_argument("a message is one dense buffer, and takes no options");
    return ALLFOLD_OK;
}
