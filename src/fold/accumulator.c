#include "fold/accumulator.h"

#include "base/sys.h"
#include "fold/average.h"
#include "fold/fpmode.h"

allfold_status allfold_accumulator_create(allfold_accumulator **accumulator, size_t count,
                                          allfold_type type, allfold_op op) {
    if (!accumulator)
        return af_bad_argument("accumulator is NULL");
    *accumulator = nullptr;
    AF_TRY(af_check_op(type, op));
    if (count > PTRDIFF_MAX / (size_t)af_types[AF_I128].size)
        return af_bad_argument("count is %zu, which is more than memory can hold", count);
    const af_isa *isa;
    AF_TRY(af_isa_choose(&isa));
    allfold_accumulator *made = af_allocate(1, sizeof *made);
    if (!made)
        return ALLFOLD_ERROR_MEMORY;
    *made = (allfold_accumulator){.isa = isa, .count = count, .type = type, .op = op};
    *accumulator = made;
    return ALLFOLD_OK;
}

static size_t partial_size(const allfold_accumulator *a) {
    return af_types[af_types[a->type].accumulator].size;
}

static allfold_status make_room(allfold_accumulator *a, int level, size_t element_size) {
    if (!a->partials[level])
        a->partials[level] = af_allocate_lines(af_max(a->count * element_size, 1));
    return a->partials[level] ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
}

static int get_sum_level(const allfold_accumulator *a, allfold_type sum_type) {
    return af_log2(af_types[sum_type].size / af_types[a->type].size);
}

af_partial_results af_get_partial_results(const allfold_accumulator *a) {
    const allfold_type type = af_get_partial_type(a->type, a->op, a->inputs);
    if (af_is_integer_average(a->type, a->op))
        return (af_partial_results){&a->partials[get_sum_level(a, type)], 1, type};
    return (af_partial_results){a->partials, a->inputs ? __builtin_popcountll(a->inputs) : 1, type};
}

/* The bits, in the low end of a word. The average of no floats is 0 / 0. */
static uint64_t identity(allfold_type type, allfold_op op) {
    const uint64_t all = UINT64_MAX, sign = (uint64_t)1 << (8 * af_types[type].size - 1);
    if (af_types[type].class == AF_FLOAT) {
        const uint64_t infinity = type == ALLFOLD_F64 ? 0x7ff0000000000000 : 0x7f800000;
        const uint64_t values[] = {[ALLFOLD_PROD] = infinity >> 1 & infinity,
                                   [ALLFOLD_MIN] = infinity,
                                   [ALLFOLD_MAX] = infinity | sign,
                                   [ALLFOLD_AVG] = all};
        return values[op];
    }
    const uint64_t least = af_is_signed(type) ? sign : 0;
    const uint64_t values[AF_OPS] = {
        [ALLFOLD_PROD] = 1, [ALLFOLD_MIN] = least - 1, [ALLFOLD_MAX] = least, [ALLFOLD_AND] = all};
    return values[op];
}

allfold_status af_get_accumulator_identity(const allfold_accumulator *a, uint64_t *bits) {
    if (af_is_integer_average(a->type, a->op))
        return af_bad_argument("the accumulator is empty, so its integer average is undefined");
    *bits = identity(af_types[a->type].accumulator, a->op);
    return ALLFOLD_OK;
}

static allfold_status check_on_host(const allfold_accumulator *a) {
    return a->device ? af_bad_argument("the accumulator is in a device's memory, so it needs a "
                                       "stream of that device")
                     : ALLFOLD_OK;
}

allfold_status af_prepare_host_accumulator(allfold_accumulator *a) {
    uint64_t bits;
    AF_TRY(check_on_host(a));
    if (a->inputs || a->holds_identity)
        return ALLFOLD_OK;
    AF_TRY(af_get_accumulator_identity(a, &bits));
    AF_TRY(make_room(a, 0, partial_size(a)));
    for (size_t i = 0; i < a->count; i++)
        memcpy((char *)a->partials[0] + i * partial_size(a), &bits, partial_size(a));
    a->holds_identity = true;
    return ALLFOLD_OK;
}

/* Joins the input with the `merged` smallest subtrees, which start at partials[target]. An input of
 * a narrower type is widened a block at a time, so that memory is passed over once. */
static void absorb(allfold_accumulator *a, const char *in, int target, int merged) {
    enum { BLOCK = 2048 };
    const allfold_type wide = af_types[a->type].accumulator;
    af_fold widen;
    af_fold_set(&widen, a->isa, a->type, a->op, wide, 0);
    af_fold join;
    af_fold_set(&join, a->isa, wide, a->op, wide, 0);
    join.chain = true;
    alignas(AF_LINE) float widened[BLOCK];
    const size_t length = merged && wide != a->type ? BLOCK : a->count;

    for (size_t at = 0; at < a->count; at += length) {
        const size_t count = af_min(length, a->count - at), offset = at * af_types[wide].size;
        const void *sources[AF_LENGTH(a->partials) + 1];
        void *destination = (char *)a->partials[target] + offset;
        for (int i = 0; i < merged; i++)
            sources[i] = (char *)a->partials[target + i] + offset;
        sources[merged] = in + at * af_types[a->type].size;
        if (wide != a->type) {
            void *to = merged ? widened : destination;
            af_fold_run(&widen, &(af_pass){&sources[merged], &to, 1, 1, .count = count});
            sources[merged] = to;
        }
        if (merged || wide == a->type)
            af_fold_run(&join, &(af_pass){sources, &destination, merged + 1, 1, .count = count});
    }
}

af_accumulation af_plan_accumulation(const allfold_accumulator *a) {
    const allfold_type type = af_get_partial_type(a->type, a->op, a->inputs + 1);
    if (af_is_integer_average(a->type, a->op))
        return (af_accumulation){get_sum_level(a, type), a->inputs > 0, type};
    const int merged_count = __builtin_ctzll(~a->inputs);
    return (af_accumulation){__builtin_popcountll(a->inputs) - merged_count, merged_count, type};
}

static void add_to_tree(allfold_accumulator *a, const void *in, af_accumulation next) {
    a->holds_identity = false;
    af_fpmode callers = af_fpmode_enter();
    absorb(a, in, next.target, next.merged_count);
    af_fpmode_leave(callers);
}

static void add_to_integer_sum(allfold_accumulator *a, const void *in, af_accumulation next) {
    const af_partial_results previous = af_get_partial_results(a);
    const size_t bytes = a->count * af_types[next.type].size;
    void *sums = a->partials[next.target];
    if (a->inputs == 0) {
        if (bytes)
            af_copy(sums, in, bytes);
        return;
    }
    if (next.type != previous.type) {
        memset(sums, 0, bytes);
        af_add_integers(a->isa, next.type, sums, previous.type, *previous.buffers, a->count);
    }
    af_add_integers(a->isa, next.type, sums, a->type, in, a->count);
}

allfold_status af_check_accumulator_input(const allfold_accumulator *accumulator, const void *in) {
    if (!accumulator)
        return af_bad_argument("accumulator is NULL");
    if (!in && accumulator->count)
        return af_bad_argument("in is NULL, but the accumulator has %zu elements",
                               accumulator->count);
    return ALLFOLD_OK;
}

allfold_status allfold_accumulator_add(allfold_accumulator *accumulator, const void *in) {
    AF_TRY(af_check_accumulator_input(accumulator, in));
    AF_TRY(check_on_host(accumulator));
    const af_accumulation next = af_plan_accumulation(accumulator);
    AF_TRY(make_room(accumulator, next.target, af_types[next.type].size));
    if (af_is_integer_average(accumulator->type, accumulator->op))
        add_to_integer_sum(accumulator, in, next);
    else
        add_to_tree(accumulator, in, next);
    accumulator->inputs++;
    return ALLFOLD_OK;
}

allfold_status allfold_accumulator_reset(allfold_accumulator *accumulator) {
    if (!accumulator)
        return af_bad_argument("accumulator is NULL");
    accumulator->inputs = 0;
    return ALLFOLD_OK;
}

allfold_status allfold_accumulator_destroy(allfold_accumulator *accumulator) {
    if (accumulator && accumulator->free_partials)
        accumulator->free_partials(accumulator);
    else if (accumulator)
        for (size_t i = 0; i < AF_LENGTH(accumulator->partials); i++)
            free(accumulator->partials[i]);
    free(accumulator);
    return ALLFOLD_OK;
}
