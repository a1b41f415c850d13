/* Every buffer is a stretch of one repeating pattern, so that filling is a copy, and so that the
 * scalar reference need compute only one period. */
#include "workload.h"

#include <stdlib.h>
#include <string.h>

#include "plan/shape.h"

enum { PERIOD = 1021, SHIFT = 37, RESIDUAL_PHASE = 5, WEIGHT_PHASE = 11, CHECKED_ROWS = 5 };
constexpr double eps = 1e-6;

static allfold_type out_type(const workload *w) {
    return w->out_type ? w->out_type : w->type;
}

static size_t phase_of(const workload *w, int rank, int input) {
    return ((size_t)rank * w->inputs + input) * SHIFT;
}

static size_t room_for(const workload *w, size_t elements) {
    return af_round_up(elements * ref_size(w->type), 4 * AF_KIB);
}

static size_t longest(const workload *w) {
    return w->count * af_parts_of(w->kind, w->size);
}

size_t workload_bytes(const workload *w) {
    return (w->inputs + (w->epilogue ? 3 : 1)) * room_for(w, longest(w)) + room_for(w, w->columns);
}

static void fill(const workload *w, char *buffer, size_t length, size_t phase) {
    const size_t size = ref_size(w->type);
    for (size_t done = 0; done < length; done += PERIOD)
        memcpy(buffer + done * size, w->pattern + phase % PERIOD * size,
               af_min(PERIOD, length - done) * size);
}

/* Both tables hold two periods, so that one can be read from any phase. */
static bool make_tables(workload *w) {
    const size_t size = ref_size(w->type), operands = (size_t)w->size * w->inputs;
    uint64_t *elements = calloc(operands, sizeof *elements);
    w->pattern = calloc(4 * (size_t)PERIOD, size);
    bool made = elements && w->pattern;
    w->expected = made ? w->pattern + 2 * size * PERIOD : nullptr;
    for (size_t i = 0; made && i < 2 * (size_t)PERIOD; i++) {
        uint64_t random = ref_random(1, i % PERIOD);
        ref_set(w->type, w->pattern, i,
                w->any_order && ref_is_float(w->type) ? ref_round(w->type, (double)(random % 64))
                                                      : ref_sample(w->type, w->op, random));
    }
    for (size_t i = 0; made && af_shape_of(w->kind).reduces && i < 2 * (size_t)PERIOD; i++) {
        for (size_t k = 0; k < operands; k++)
            elements[k] = ref_get(w->type, w->pattern, (i + k * SHIFT) % PERIOD);
        uint64_t result = ref_fold(w->type, w->op, out_type(w), elements, w->size, w->inputs);
        if (w->epilogue)
            result = ref_add_residual(w->type, result,
                                      ref_get(w->type, w->pattern, (i + RESIDUAL_PHASE) % PERIOD));
        ref_set(out_type(w), w->expected, i, result);
    }
    free(elements);
    return made;
}

static void place_buffers(workload *w, char *memory) {
    const af_shape shape = af_shape_of(w->kind);
    const size_t room = room_for(w, longest(w)), part = w->rank * w->count * ref_size(w->type);
    w->in_length = w->count * (shape.parted_in ? w->size : 1);
    w->out_length = w->count * (shape.parted_out ? w->size : 1);
    w->in = memory;
    w->out = memory + w->inputs * room;
    w->residual = w->out + room;
    w->normed = w->residual + room;
    w->weight = w->normed + room;
    if (w->in_place && w->kind != ALLFOLD_SEND && !w->out_type) {
        w->in = memory + (shape.parted_out && !shape.parted_in ? part : 0);
        w->out = memory + (shape.parted_in && !shape.parted_out ? part : 0);
    }
    for (int i = 0; i < w->inputs; i++)
        w->ins[i] = w->in + i * room;
    if (shape.root_in && w->rank != w->root)
        w->in_length = 0;
    if (shape.root_out && w->rank != w->root)
        w->out_length = 0;
}

static void describe_call(workload *w) {
    const bool several = w->inputs > 1 && !w->accumulates;
    w->call = (allfold_call){.struct_size = sizeof w->call,
                             .kind = w->kind,
                             .in = w->inputs > 1 || w->accumulates ? nullptr : w->in,
                             .ins = several ? w->ins : nullptr,
                             .inputs = several ? w->inputs : 0,
                             .out = w->out,
                             .count = w->count,
                             .type = w->type,
                             .out_type = w->out_type,
                             .op = w->op,
                             .root = w->root,
                             .flags = w->uneven ? ALLFOLD_UNEVEN : 0,
                             .in_counts = w->counts,
                             .out_counts = w->counts};
    if (!w->epilogue)
        return;
    w->after = (allfold_call){.struct_size = sizeof w->after,
                              .in = w->out,
                              .out = w->out,
                              .count = w->count,
                              .type = w->type};
    allfold_call *call = w->epilogue == UNFUSED ? &w->after : &w->call;
    call->flags = w->epilogue == FUSED ? ALLFOLD_EQUAL_ON_ALL_RANKS : 0;
    call->columns = w->columns;
    call->residual = w->residual;
    call->weight = w->weight;
    call->eps = eps;
    call->normed = w->normed;
}

bool workload_place(workload *w, char *memory) {
    w->call.accumulator = nullptr;
    w->counts = w->uneven ? calloc(w->size, sizeof *w->counts) : nullptr;
    if (!make_tables(w) || (w->uneven && !w->counts))
        return false;
    for (int rank = 0; w->uneven && rank < w->size; rank++)
        w->counts[rank] = w->count;
    place_buffers(w, memory);
    describe_call(w);
    if (w->epilogue)
        fill(w, w->weight, w->columns, WEIGHT_PHASE);
    return !w->accumulates || allfold_accumulator_create(&w->call.accumulator, w->in_length,
                                                         w->type, w->op) == ALLFOLD_OK;
}

void workload_free(workload *w) {
    free(w->pattern);
    free(w->counts);
    allfold_accumulator_destroy(w->call.accumulator);
}

void workload_rewrite(const workload *w) {
    if (w->epilogue)
        fill(w, w->residual, w->count, RESIDUAL_PHASE);
    for (int i = 0; i < w->inputs; i++)
        fill(w, (char *)w->ins[i], w->in_length, phase_of(w, w->rank, i));
}

void workload_spoil(const workload *w) {
    memset(w->out, 0x5a, w->out_length * ref_size(out_type(w)));
    if (w->epilogue)
        memset(w->normed, 0x5a, w->count * ref_size(w->type));
}

static allfold_status pass_on(const workload *w, allfold_comm *comm) {
    allfold_call receive = w->call;
    allfold_request *request;
    receive.kind = ALLFOLD_RECEIVE;
    receive.peer = (w->rank + w->size - 1) % w->size;
    AF_TRY(allfold_start(comm, &receive, &request));
    AF_TRY(allfold_send(comm, w->in, w->count, w->type, (w->rank + 1) % w->size, 0));
    return allfold_wait(&request);
}

static allfold_status run_short_form(const workload *w, allfold_comm *comm) {
    switch (w->kind) {
    case ALLFOLD_ALLREDUCE:
        return allfold_allreduce(comm, w->in, w->out, w->count, w->type, w->op);
    case ALLFOLD_REDUCE:
        return allfold_reduce(comm, w->in, w->out, w->count, w->type, w->op, w->root);
    case ALLFOLD_REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, w->in, w->out, w->count, w->type, w->op);
    case ALLFOLD_ALLGATHER:
        return allfold_allgather(comm, w->in, w->out, w->count, w->type);
    case ALLFOLD_GATHER:
        return allfold_gather(comm, w->in, w->out, w->count, w->type, w->root);
    case ALLFOLD_SCATTER:
        return allfold_scatter(comm, w->in, w->out, w->count, w->type, w->root);
    case ALLFOLD_ALLTOALL:
        return allfold_alltoall(comm, w->in, w->out, w->count, w->type);
    case ALLFOLD_BARRIER:
        return allfold_barrier(comm);
    default:
        return w->in_place ? allfold_broadcast(comm, w->out, w->count, w->type, w->root)
                           : allfold_run(comm, &w->call);
    }
}

allfold_status workload_run(const workload *w, allfold_comm *comm, bool nonblocking) {
    if (w->kind == ALLFOLD_SEND)
        return pass_on(w, comm);
    if (w->accumulates)
        AF_TRY(allfold_accumulator_reset(w->call.accumulator));
    for (int i = 0; w->accumulates && i < w->inputs; i++)
        AF_TRY(allfold_accumulator_add(w->call.accumulator, w->ins[i]));
    if (nonblocking) {
        allfold_request *request;
        AF_TRY(allfold_start(comm, &w->call, &request));
        AF_TRY(allfold_wait(&request));
    } else if (w->call.normed || !w->call.in || w->out_type || w->uneven) {
        AF_TRY(allfold_run(comm, &w->call));
    } else {
        AF_TRY(run_short_form(w, comm));
    }
    return w->epilogue == UNFUSED ? allfold_apply(&w->after) : ALLFOLD_OK;
}

static size_t count_wrong(const workload *w, const char *got, const char *right, size_t length) {
    size_t wrong = 0;
    if (memcmp(got, right, length * ref_size(out_type(w))) != 0)
        for (size_t i = 0; i < length; i++)
            wrong += ref_get(out_type(w), got, i) != ref_get(out_type(w), right, i);
    return wrong;
}

static size_t check_part(const workload *w, int part, const char *table, size_t phase) {
    const size_t size = ref_size(out_type(w));
    size_t wrong = 0;
    for (size_t done = 0; done < w->count; done += PERIOD)
        wrong += count_wrong(w, w->out + (part * w->count + done) * size,
                             table + phase % PERIOD * size, af_min(PERIOD, w->count - done));
    return wrong;
}

/* The reference is too slow for every row, so it checks some from the first to the last. */
static size_t check_rows(const workload *w) {
    const size_t rows = w->count / w->columns, bytes = w->columns * ref_size(w->type);
    const size_t checked = af_min(rows, CHECKED_ROWS);
    char *right = malloc(bytes);
    size_t wrong = right ? 0 : w->count;
    for (size_t i = 0; right && i < checked; i++) {
        size_t row = i * (rows - 1) / af_max(checked - 1, 1);
        ref_norm(w->type, w->out + row * bytes, w->columns, w->weight, w->type, eps, false, right);
        wrong += count_wrong(w, w->normed + row * bytes, right, w->columns);
    }
    free(right);
    return wrong;
}

size_t workload_check(const workload *w) {
    const af_shape shape = af_shape_of(w->kind);
    const size_t start = shape.parted_in ? w->rank * w->count : 0;
    if (!w->out_length)
        return 0;
    if (shape.reduces)
        return check_part(w, 0, w->expected, start) + (w->epilogue ? check_rows(w) : 0);
    size_t wrong = 0;
    for (int part = 0; part < (shape.parted_out ? w->size : 1); part++) {
        int source = shape.parted_out ? part
                     : shape.root_in  ? w->root
                                      : (w->rank + w->size - 1) % w->size;
        wrong += check_part(w, part, w->pattern, start + phase_of(w, source, 0));
    }
    return wrong;
}
