#include "scenario.h"

#include "device/device.h"

enum { PERIOD = 251, GUARD = 128, MOST_INPUTS = 8, MOST_RANKS = 64 };
constexpr double eps = 1e-5;

bool has_op(allfold_type type, allfold_op op) {
    return ref_is_float(type) ? op <= ALLFOLD_AVG : type != ALLFOLD_BOOL || op != ALLFOLD_AVG;
}

static bool from_root(allfold_kind kind) {
    return kind == ALLFOLD_BROADCAST || kind == ALLFOLD_SCATTER;
}

static bool to_root(allfold_kind kind) {
    return kind == ALLFOLD_REDUCE || kind == ALLFOLD_GATHER;
}

/* A buffer, as a place in the rank's memory. */
typedef struct buffer {
    size_t start;
    allfold_type type;
    allfold_strides strides;
} buffer;

typedef struct stage {
    scenario s;
    int rank, size;
    size_t used; /* of the memory */
    buffer ins[MOST_INPUTS], outs[MOST_INPUTS], residual, weight, normed;
    size_t in_counts[MOST_RANKS], in_offsets[MOST_RANKS], in_length;
    size_t out_counts[MOST_RANKS], out_offsets[MOST_RANKS], out_length;
} stage;

/* The elements that go from one rank to another. */
static size_t flow(const scenario *s, int from, int to) {
    if (!(s->flags & ALLFOLD_UNEVEN))
        return s->count;
    int low = (int)af_min(from, to), high = (int)af_max(from, to);
    uint64_t key = !parted_in(s->kind)    ? from
                   : !parted_out(s->kind) ? to
                   : s->seed % 2          ? low * MOST_RANKS + high /* can be in place */
                                          : from * MOST_RANKS + to;
    uint64_t random = ref_random(s->seed + 1, key);
    return random % 5 ? random / 5 % (s->count + 1) : 0;
}

static uint64_t input(const stage *t, int rank, int which, int part, size_t index) {
    uint64_t key = ((rank * MOST_INPUTS + which) * MOST_RANKS + part) * PERIOD + index % PERIOD;
    uint64_t random = ref_random(t->s.seed, key);
    return reduces(t->s.kind) ? ref_sample(t->s.type, t->s.op, random) : random; /* NaNs move too */
}

static uint64_t operand(const stage *t, allfold_type type, int salt, size_t index) {
    int rank = t->s.flags & ALLFOLD_EQUAL_ON_ALL_RANKS ? 0 : t->rank;
    return ref_sample(type, ALLFOLD_SUM, ref_random(t->s.seed + salt + 4UL * rank, index % PERIOD));
}

/* ---- Layout -------------------------------------------------------------------------------- */

static size_t position(const stage *t, const buffer *b, size_t index) {
    const size_t columns = t->s.columns;
    if (b->strides.row)
        index = index / columns * b->strides.row + index % columns * af_max(b->strides.column, 1);
    return b->start + index * ref_size(b->type);
}

static buffer place(stage *t, allfold_type type, size_t length, allfold_strides strides) {
    buffer b = {af_round_up(t->used, 64) + GUARD +
                    t->s.misaligned * (t->s.streams ? ref_size(type) : 1 + t->used % 7),
                type, strides};
    t->used = (length ? position(t, &b, length - 1) + ref_size(type) : b.start) + GUARD;
    return b;
}

static size_t lay_parts(const stage *t, bool parted, bool out, size_t *counts, size_t *offsets) {
    const bool spaced = t->s.spaced_parts && (t->s.flags & ALLFOLD_UNEVEN) && !t->s.accumulates;
    size_t length = 0;
    for (int i = 0; i < (parted ? t->size : 1); i++) {
        int part = parted && spaced ? t->size - 1 - i : i, peer = parted ? part : t->s.root;
        counts[part] = out ? flow(&t->s, peer, t->rank) : flow(&t->s, t->rank, peer);
        offsets[part] = length + (parted && spaced ? 3 : 0);
        length = offsets[part] + counts[part];
    }
    return length;
}

static buffer part_of(const stage *t, buffer whole, size_t offset) {
    whole.start = position(t, &whole, offset);
    return whole;
}

static void lay_out(stage *t) {
    const scenario *s = &t->s;
    const bool split_in = parted_in(s->kind), split_out = parted_out(s->kind);
    t->in_length = lay_parts(t, split_in, false, t->in_counts, t->in_offsets);
    t->out_length = lay_parts(t, split_out, true, t->out_counts, t->out_offsets);
    for (int i = 0; i < s->inputs; i++)
        t->ins[i] = place(t, s->type, t->in_length, s->in_strides);
    for (int i = 0; i < s->outputs; i++)
        t->outs[i] = place(t, s->out_type, t->out_length, s->out_strides);
    if (s->in_place && split_out && !split_in)
        t->ins[0] = part_of(t, t->outs[0], t->out_offsets[t->rank]);
    else if (s->in_place)
        for (int i = 0; i < s->inputs && i < s->outputs; i++)
            t->outs[i] = part_of(t, t->ins[i], split_in && !split_out ? t->in_offsets[t->rank] : 0);

    const allfold_strides rows = {s->epilogue_stride, 0};
    const bool one_row = s->flags & ALLFOLD_RESIDUAL_ROW;
    if (s->residual)
        t->residual = s->aliasing == OUT_IS_RESIDUAL ? t->outs[0]
                      : one_row ? place(t, s->out_type, s->columns, (allfold_strides){})
                                : place(t, s->out_type, s->count, rows);
    if (s->norm) {
        t->weight =
            place(t, s->f32_weight ? ALLFOLD_F32 : s->out_type, s->columns, (allfold_strides){});
        t->normed = s->aliasing == NORMED_IS_RESIDUAL ? t->residual
                    : s->aliasing == NORMED_IS_IN     ? t->ins[0]
                                                      : place(t, s->out_type, s->count, rows);
    }
}

/* Drops the choices that this call cannot have. */
static void settle(scenario *s, int rank) {
    const bool full_residual = s->residual && !(s->flags & ALLFOLD_RESIDUAL_ROW);
    s->inputs = s->inputs && reduces(s->kind) ? s->inputs : 1;
    s->outputs = s->outputs && reduces(s->kind) ? s->outputs : 1;
    s->out_type = s->out_type ? s->out_type : s->type;
    s->accumulates &= reduces(s->kind) && s->stream_count <= 1;
    if (s->accumulates)
        s->in_strides = (allfold_strides){};
    if (s->out_type != s->type || s->accumulates ||
        (s->kind == ALLFOLD_ALLTOALL && (s->flags & ALLFOLD_UNEVEN) && s->seed % 2 == 0) ||
        ((s->kind == ALLFOLD_GATHER || s->kind == ALLFOLD_SCATTER) && rank != s->root))
        s->in_place = false;
    if (s->in_place && parted_out(s->kind))
        s->in_strides = s->out_strides;
    else if (s->in_place)
        s->out_strides = s->in_strides;
    if ((s->aliasing == OUT_IS_RESIDUAL && (!full_residual || s->in_place)) ||
        (s->aliasing == NORMED_IS_RESIDUAL && !full_residual) ||
        (s->aliasing == NORMED_IS_IN && (s->in_place || s->out_type != s->type)))
        s->aliasing = SEPARATE;
}

/* ---- Contents ------------------------------------------------------------------------------ */

/* Writes `count` elements from `first` on, which repeat `period`. */
static void put(const stage *t, char *memory, const buffer *b, size_t first, size_t count,
                const uint64_t *period) {
    const size_t size = ref_size(b->type);
    char *start = memory + position(t, b, first);
    for (size_t i = 0; i < count && (b->strides.row || i < PERIOD); i++)
        ref_set(b->type, memory + position(t, b, first + i), 0, period[i % PERIOD]);
    for (size_t i = PERIOD; i < count && !b->strides.row; i += PERIOD)
        memcpy(start + i * size, start, af_min(PERIOD, count - i) * size);
}

static void write_inputs(const stage *t, char *memory) {
    const scenario *s = &t->s;
    uint64_t period[PERIOD];
    for (int which = 0; which < s->inputs && (!from_root(s->kind) || t->rank == s->root); which++) {
        for (int part = 0; part < (parted_in(s->kind) ? t->size : 1); part++) {
            for (size_t i = 0; i < af_min(PERIOD, t->in_counts[part]); i++)
                period[i] = input(t, t->rank, which, part, i);
            put(t, memory, &t->ins[which], t->in_offsets[part], t->in_counts[part], period);
        }
    }
    for (size_t i = 0; s->residual && i < PERIOD; i++)
        period[i] = operand(t, s->out_type, 2, i);
    if (s->residual)
        put(t, memory, &t->residual, 0, s->flags & ALLFOLD_RESIDUAL_ROW ? s->columns : s->count,
            period);
    for (size_t i = 0; s->norm && i < s->columns; i++)
        ref_set(t->weight.type, memory + t->weight.start, i, operand(t, t->weight.type, 3, i));
}

static uint64_t result(const stage *t, int part, size_t index) {
    const scenario *s = &t->s;
    const int source_part = parted_in(s->kind) ? t->rank : 0;
    if (!reduces(s->kind))
        return input(t, from_root(s->kind) ? s->root : part, 0, source_part, index);
    uint64_t elements[MOST_RANKS * MOST_INPUTS];
    for (int k = 0; k < t->size * s->inputs; k++)
        elements[k] = input(t, k / s->inputs, k % s->inputs, source_part, index);
    return ref_fold(s->type, s->op, s->out_type, elements, t->size, s->inputs);
}

static void write_results(const stage *t, char *memory) {
    const scenario *s = &t->s;
    uint64_t period[PERIOD];
    for (int part = 0; part < (parted_out(s->kind) ? t->size : 1); part++) {
        for (size_t i = 0; i < af_min(PERIOD, t->out_counts[part]); i++)
            period[i] = result(t, part, i);
        for (int which = 0; which < s->outputs; which++)
            put(t, memory, &t->outs[which], t->out_offsets[part], t->out_counts[part], period);
    }
    for (size_t i = 0; s->residual && i < s->count; i++) {
        size_t at = s->flags & ALLFOLD_RESIDUAL_ROW ? i % s->columns : i;
        uint64_t h = ref_add_residual(s->out_type,
                                      ref_get(s->out_type, memory + position(t, &t->outs[0], i), 0),
                                      operand(t, s->out_type, 2, at));
        for (int which = 0; which < s->outputs; which++)
            ref_set(s->out_type, memory + position(t, &t->outs[which], i), 0, h);
    }
    for (size_t first = 0; s->norm && first < s->count; first += s->columns)
        ref_norm(s->out_type, memory + position(t, &t->outs[0], first), s->columns,
                 memory + t->weight.start, t->weight.type, eps,
                 s->flags & ALLFOLD_ROUND_BEFORE_WEIGHT, memory + position(t, &t->normed, first));
}

/* ---- The call ------------------------------------------------------------------------------ */

static allfold_call describe(const stage *t, char *memory) {
    const scenario *s = &t->s;
    allfold_call call = {.struct_size = sizeof call,
                         .kind = s->kind,
                         .type = s->type,
                         .op = s->op,
                         .root = s->root,
                         .count = parted_in(s->kind) ? t->out_counts[0] : t->in_counts[0],
                         .flags = s->flags,
                         .out_type = s->out_type == s->type ? 0 : s->out_type,
                         .columns = s->columns,
                         .in_strides = s->in_strides,
                         .out_strides = s->out_strides,
                         .streams = s->streams,
                         .stream_count = s->stream_count};
    if (s->flags & ALLFOLD_UNEVEN) {
        call.in_counts = t->in_counts;
        call.out_counts = t->out_counts;
        call.in_offsets = s->spaced_parts ? t->in_offsets : nullptr;
        call.out_offsets = s->spaced_parts ? t->out_offsets : nullptr;
    }
    if (s->residual) {
        call.residual = memory + t->residual.start;
        call.residual_stride = t->residual.strides.row;
    }
    if (s->norm) {
        call.weight = memory + t->weight.start;
        call.weight_type = t->weight.type;
        call.eps = eps;
        call.normed = memory + t->normed.start;
        call.normed_stride = t->normed.strides.row;
    }
    return call;
}

/* With several streams, buffer i of a side lies in memories[i]. */
static allfold_status make_call(allfold_comm *comm, const stage *t, char *const *memories) {
    const scenario *s = &t->s;
    allfold_call call = describe(t, memories[0]);
    const void *ins[MOST_INPUTS] = {};
    void *outs[MOST_INPUTS] = {};
    allfold_accumulator *accumulator = nullptr;
    if (s->accumulates)
        OK(allfold_accumulator_create(&accumulator, t->in_length, s->type, s->op));
    for (int i = 0; i < s->inputs; i++) {
        ins[i] = &memories[s->stream_count > 1 ? i : 0][t->ins[i].start];
        if (accumulator)
            OK(s->streams ? allfold_accumulator_add_on_stream(accumulator, ins[i], *s->streams)
                          : allfold_accumulator_add(accumulator, ins[i]));
    }
    for (int i = 0; i < s->outputs; i++)
        outs[i] = &memories[s->stream_count > 1 ? i : 0][t->outs[i].start];
    if (accumulator)
        call.accumulator = accumulator;
    else if (s->inputs > 1)
        call.ins = ins, call.inputs = s->inputs;
    else
        call.in = ins[0];
    if (s->outputs > 1)
        call.outs = outs, call.outputs = s->outputs;
    else
        call.out = outs[0];

    allfold_request *request = nullptr;
    allfold_status status = s->nonblocking ? allfold_start(comm, &call, &request)
                                           : (s->run ? s->run : allfold_run)(comm, &call);
    if (request) {
        memset(&call, 0xee, sizeof call);
        memset(ins, 0xee, sizeof ins);
        memset(outs, 0xee, sizeof outs);
        status = allfold_wait(&request);
    }
    if (s->flags & ALLFOLD_STREAM_ORDERED)
        OK(af_stream_finish(*s->streams));
    OK(allfold_accumulator_destroy(accumulator));
    return status;
}

/* Each stream gets a copy of all the memory, which nobody waits for. They are read back on other
 * streams, since the call has ended, and whatever has changed in one goes to `memory`. */
static allfold_status make_call_on_devices(allfold_comm *comm, const stage *t, char *memory) {
    const allfold_stream *streams = t->s.streams;
    CHECK(t->s.stream_count > 0);
    char *copies[MOST_INPUTS] = {}, *before = memcpy(allocate(t->used), memory, t->used),
         *after = allocate(t->used);
    for (int i = 0; i < t->s.stream_count; i++) {
        OK(allfold_device_alloc(streams[i].device, t->used, (void **)&copies[i]));
        OK(af_stream_copy(streams[i], copies[i], before, t->used));
    }
    if (t->s.kind == ALLFOLD_BARRIER) /* which takes no streams */
        OK(af_stream_finish(*streams));
    const allfold_status status = make_call(comm, t, copies);
    for (int i = 0; i < t->s.stream_count; i++) {
        OK(allfold_device_copy((allfold_stream){streams[i].device, nullptr}, after, copies[i],
                               t->used));
        OK(allfold_device_free(streams[i].device, copies[i]));
        for (size_t at = 0; at < t->used; at++)
            if (after[at] != before[at])
                memory[at] = after[at];
    }
    free(before);
    free(after);
    return status;
}

void scenario_run(allfold_comm *comm, scenario s) {
    stage t = {.rank = allfold_rank(comm), .size = allfold_size(comm)};
    settle(&s, t.rank);
    t.s = s;
    lay_out(&t);
    CHECK(!s.memory || t.used <= SCENARIO_BYTES);
    char *memory = s.memory ? s.memory : allocate(t.used), *right = allocate(t.used);
    memset(memory, 0xa5, t.used);
    write_inputs(&t, memory);
    memcpy(right, memory, t.used);
    if (s.kind != ALLFOLD_BARRIER && (!to_root(s.kind) || t.rank == s.root))
        write_results(&t, right);

    const allfold_status status =
        s.streams ? make_call_on_devices(comm, &t, memory) : make_call(comm, &t, &memory);
    if (s.status)
        *s.status = status;
    else
        OK(status);
    if (status == ALLFOLD_OK && memcmp(memory, right, t.used) != 0) {
        size_t at = 0;
        while (memory[at] == right[at])
            at++;
        rank_fails(__FILE__, __LINE__,
                   "seed %lu, kind %d, type %d, op %d, count %zu, %d ranks: byte %zu is wrong "
                   "(out starts at %zu, normed at %zu)",
                   s.seed, s.kind, s.type, s.op, s.count, t.size, at, t.outs[0].start,
                   t.normed.start);
    }
    free(right);
    if (!s.memory)
        free(memory);
}
