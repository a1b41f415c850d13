/* Values on which other collective libraries have gone wrong. */
#include <fenv.h>
#include <math.h>

#include "exec/comm.h"
#include "fold/accumulator.h"
#include "fold/fpmode.h"
#include "scenario.h"

typedef struct value_case {
    allfold_type type;
    allfold_op op;
    int size;
    double inputs[8], result;
} value_case;

static const value_case cases[] = {
    {ALLFOLD_F32, ALLFOLD_SUM, 4, {1e8, 1, -1e8, 1}, 0},
    {ALLFOLD_F32, ALLFOLD_SUM, 6, {1e8, 0, 0, -1e8, 1, 1}, 2},
    {ALLFOLD_F32, ALLFOLD_SUM, 7, {1e8, 0, 0, 0, -1e8, 0, 1}, 0},
    {ALLFOLD_F64, ALLFOLD_SUM, 4, {1e17, 1, -1e17, 1}, 0},
    {ALLFOLD_BF16, ALLFOLD_SUM, 3, {256, 1, 1}, 258},
    {ALLFOLD_BF16, ALLFOLD_SUM, 3, {1, 256, 1}, 258},
    {ALLFOLD_BF16, ALLFOLD_SUM, 3, {1, 1, 256}, 258},
    {ALLFOLD_F16, ALLFOLD_SUM, 3, {2048, 1, 1}, 2050},
    {ALLFOLD_F16, ALLFOLD_SUM, 3, {1, 2048, 1}, 2050},
    {ALLFOLD_F16, ALLFOLD_SUM, 3, {1, 1, 2048}, 2050},
    {ALLFOLD_F16, ALLFOLD_AVG, 2, {60000, 60000}, 60000},
    {ALLFOLD_I32, ALLFOLD_AVG, 2, {1, 2}, 1},
    {ALLFOLD_I32, ALLFOLD_AVG, 2, {-1, -2}, -1},
    {ALLFOLD_I8, ALLFOLD_AVG, 2, {100, 100}, 100},
    {ALLFOLD_I8, ALLFOLD_AVG, 3, {-128, -128, -127}, -127},
    {ALLFOLD_U8, ALLFOLD_AVG, 4, {255, 255, 255, 254}, 254},
    {ALLFOLD_I32, ALLFOLD_AVG, 5, {2e9, 2e9, 2e9, 2e9, 1e9}, 1.8e9},
    {ALLFOLD_I64, ALLFOLD_AVG, 3, {-0x1p63, -0x1p63, -0x1p63}, -0x1p63},
    {ALLFOLD_U64, ALLFOLD_AVG, 3, {-1, -1, -1}, -1},
    {ALLFOLD_I8, ALLFOLD_SUM, 2, {100, 100}, -56},
    {ALLFOLD_F32, ALLFOLD_MIN, 4, {NAN, 1, 3, 4}, NAN},
    {ALLFOLD_F32, ALLFOLD_MIN, 4, {1, NAN, 3, 4}, NAN},
    {ALLFOLD_F32, ALLFOLD_MIN, 4, {1, 3, NAN, 4}, NAN},
    {ALLFOLD_F32, ALLFOLD_MIN, 4, {1, 3, 4, NAN}, NAN},
    {ALLFOLD_BF16, ALLFOLD_MAX, 3, {1, NAN, 3}, NAN},
    {ALLFOLD_F32, ALLFOLD_SUM, 1, {NAN}, NAN},
    {ALLFOLD_F16, ALLFOLD_SUM, 2, {INFINITY, -INFINITY}, NAN},
    {ALLFOLD_F32, ALLFOLD_MIN, 2, {0.0, -0.0}, -0.0},
    {ALLFOLD_F32, ALLFOLD_MIN, 2, {-0.0, 0.0}, -0.0},
    {ALLFOLD_F32, ALLFOLD_MAX, 2, {0.0, -0.0}, 0.0},
    {ALLFOLD_F32, ALLFOLD_MAX, 2, {-0.0, 0.0}, 0.0},
    {ALLFOLD_F32, ALLFOLD_SUM, 3, {-0.0, -0.0, -0.0}, -0.0},
    {ALLFOLD_U8, ALLFOLD_MIN, 2, {0, -1}, 0},
    {ALLFOLD_U64, ALLFOLD_MIN, 2, {0, -1}, 0},
    {ALLFOLD_I16, ALLFOLD_SUM, 2, {16384, 16384}, -32768},
    {ALLFOLD_BOOL, ALLFOLD_SUM, 4, {1, 1, 1, 1}, 1},
    {ALLFOLD_BOOL, ALLFOLD_PROD, 2, {2, 4}, 1},
    {ALLFOLD_BOOL, ALLFOLD_SUM, 1, {255}, 1},
};

static void *filled(allfold_type type, size_t count, double value, bool is_input) {
    uint64_t element = ref_is_float(type) ? ref_round(type, value) : (uint64_t)(int64_t)value;
    if (is_input && isnan(value)) /* negative, with a payload */
        element |= ref_round(type, -0.0) | 1;
    void *buffer = allocate(count * ref_size(type));
    for (size_t i = 0; i < count; i++)
        ref_set(type, buffer, i, element);
    return buffer;
}

static void check_case(allfold_comm *comm, const value_case *c, size_t count) {
    const int rank = allfold_rank(comm);
    const size_t bytes = count * ref_size(c->type);
    void *in = filled(c->type, count * c->size, c->inputs[rank], true);
    void *right = filled(c->type, count, c->result, false), *out = allocate(bytes);
    for (int form = -2; form < c->size; form++) {
        memset(out, 0x5a, bytes);
        OK(form == -2   ? allfold_allreduce(comm, in, out, count, c->type, c->op)
           : form == -1 ? allfold_reduce_scatter(comm, in, out, count, c->type, c->op)
                        : allfold_reduce(comm, in, out, count, c->type, c->op, form));
        CHECK((form >= 0 && form != rank) || memcmp(out, right, bytes) == 0);
    }
    free(in), free(right), free(out);
}

static void known_values(allfold_comm *comm) {
    const size_t counts[] = {1, 67, 40001};
    for (size_t i = 0; i < AF_LENGTH(cases); i++)
        for (size_t j = 0; cases[i].size == allfold_size(comm) && j < AF_LENGTH(counts); j++)
            check_case(comm, &cases[i], counts[j]);
}

TEST(known_values_from_every_reduction) {
    assert_int_equal(ref_round(ALLFOLD_F32, NAN), 0x7fc00000);
    for (int size = 1; size <= 7; size++)
        on_ranks(size, known_values);
}

#if defined(__x86_64__)
static const af_fpmode flush_to_zero = 0x8040;
#else
static const af_fpmode flush_to_zero = 1 << 24;
#endif

static allfold_status run_in_odd_mode(allfold_comm *comm, const allfold_call *call) {
    const af_fpmode normal = af_fpmode_get();
    fesetround(allfold_rank(comm) % 2 ? FE_UPWARD : FE_TOWARDZERO);
    feenableexcept(FE_INVALID | FE_OVERFLOW | FE_INEXACT);
    af_fpmode_set(af_fpmode_get() | flush_to_zero);
    const af_fpmode odd = af_fpmode_get() & AF_FPMODE_CONTROL;
    allfold_status status = allfold_run(comm, call);
    CHECK((af_fpmode_get() & AF_FPMODE_CONTROL) == odd);
    fesetenv(FE_DFL_ENV);
    af_fpmode_set(normal);
    return status;
}

static void odd_modes(allfold_comm *comm) {
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BF16; type++)
        for (size_t rows = 1; rows <= 400; rows *= 20)
            scenario_run(comm, (scenario){.kind = ALLFOLD_ALLREDUCE,
                                          .type = type,
                                          .op = ALLFOLD_AVG,
                                          .count = rows * 77,
                                          .columns = 77,
                                          .residual = true,
                                          .norm = true,
                                          .run = run_in_odd_mode});
    uint32_t denormal = 1;
    OK(run_in_odd_mode(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .in = &denormal, .out = &denormal,
                                  .count = 1, .type = ALLFOLD_F32, .op = ALLFOLD_SUM)));
    CHECK(denormal == 3);
}

TEST(the_callers_floating_point_mode_neither_matters_nor_changes) {
    on_ranks(3, odd_modes);
}

static void eight_inputs(allfold_comm *comm) {
    enum { COUNT = 20011 };
    const int each = 8 / allfold_size(comm);
    for (allfold_type type = ALLFOLD_F32; type <= ALLFOLD_BF16; type++) {
        const size_t bytes = COUNT * ref_size(type);
        char *all = allocate(8 * bytes), *right = allocate(bytes), *out = allocate(bytes);
        for (size_t i = 0; i < COUNT; i++) {
            uint64_t column[8];
            for (int k = 0; k < 8; k++)
                ref_set(type, all + k * bytes, i,
                        column[k] = ref_sample(type, ALLFOLD_SUM, ref_random(k, i)));
            ref_set(type, right, i, ref_fold(type, ALLFOLD_AVG, type, column, 8, 1));
        }
        const void *ins[8];
        for (int k = 0; k < each; k++)
            ins[k] = all + (allfold_rank(comm) * each + k) * bytes;
        OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .ins = ins, .inputs = each, .out = out,
                                  .count = COUNT, .type = type, .op = ALLFOLD_AVG)));
        CHECK(memcmp(out, right, bytes) == 0);
        free(all), free(right), free(out);
    }
}

TEST(eight_inputs_give_the_same_bits_on_1_2_4_and_8_ranks) {
    for (int size = 1; size <= 8; size *= 2)
        on_ranks(size, eight_inputs);
}

/* Each number of inputs, one at a time, against the flat tree; feeding leaves it as it was. */
static void accumulate(allfold_comm *comm) {
    enum { COUNT = 2100, MOST = 37 };
    static const allfold_type types[] = {ALLFOLD_F32, ALLFOLD_BF16, ALLFOLD_I8};
    const int size = allfold_size(comm);
    for (size_t t = 0; t < AF_LENGTH(types); t++) {
        const allfold_type type = types[t];
        uint32_t in[COUNT], out[COUNT];
        allfold_accumulator *sum;
        OK(allfold_accumulator_create(&sum, COUNT, type, ALLFOLD_AVG));
        memset(in, 0x33, sizeof in);
        OK(allfold_accumulator_add(sum, in));
        OK(allfold_accumulator_reset(sum));
        for (int n = 1; n <= MOST; n++) {
            for (size_t i = 0; i < COUNT; i++)
                ref_set(type, in, i,
                        ref_sample(type, ALLFOLD_SUM,
                                   ref_random(allfold_rank(comm) * MOST + n - 1, i)));
            OK(allfold_accumulator_add(sum, in));
            OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .accumulator = sum, .out = out,
                                      .count = COUNT, .type = type, .op = ALLFOLD_AVG)));
            for (size_t i = n; i < COUNT; i += 41) {
                uint64_t column[3 * MOST];
                for (int k = 0; k < size * n; k++)
                    column[k] = ref_sample(type, ALLFOLD_SUM, ref_random(k / n * MOST + k % n, i));
                CHECK(ref_get(type, out, i) == ref_fold(type, ALLFOLD_AVG, type, column, size, n));
            }
        }
        int partials = 0;
        while (sum->partials[partials])
            partials++;
        CHECK(partials <= log2(MOST) + 1);
        OK(allfold_accumulator_destroy(sum));
    }
}

TEST(the_accumulator_builds_the_tree) {
    on_ranks(1, accumulate);
    on_ranks(3, accumulate);
}

enum { MAX_AVERAGE_INPUTS = 256, MAX_AVERAGE_RANKS = 5 };

/* Even ranks pass `ins`, and odd ranks an accumulator. */
static void check_integer_average(allfold_comm *comm, allfold_kind kind, allfold_type type,
                                  int input_count, size_t count) {
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    const size_t in_count = kind == ALLFOLD_REDUCE_SCATTER ? count * size : count;
    char *inputs = allocate(input_count * in_count * ref_size(type));
    char *out = allocate(count * ref_size(type));
    const void *ins[MAX_AVERAGE_INPUTS];
    allfold_accumulator *accumulator;
    OK(allfold_accumulator_create(&accumulator, in_count, type, ALLFOLD_AVG));
    for (int k = 0; k < input_count; k++) {
        for (size_t i = 0; i < in_count; i++)
            ref_set(type, inputs, k * in_count + i,
                    ref_sample_extreme(type, rank * input_count + k, i));
        ins[k] = inputs + k * in_count * ref_size(type);
        OK(allfold_accumulator_add(accumulator, ins[k]));
    }
    allfold_call *call =
        CALL(.kind = kind, .out = out, .count = count, .type = type, .op = ALLFOLD_AVG);
    if (rank % 2)
        call->accumulator = accumulator;
    else
        call->ins = ins, call->inputs = input_count;
    OK(size == 1 && kind == ALLFOLD_ALLREDUCE ? allfold_apply(call) : allfold_run(comm, call));

    const size_t first = kind == ALLFOLD_REDUCE_SCATTER ? rank * count : 0;
    for (size_t i = 0; i < count && (kind != ALLFOLD_REDUCE || rank == 0); i++) {
        uint64_t column[MAX_AVERAGE_RANKS * MAX_AVERAGE_INPUTS];
        for (int k = 0; k < size * input_count; k++)
            column[k] = ref_sample_extreme(type, k, first + i);
        CHECK(ref_get(type, out, i) ==
              ref_fold(type, ALLFOLD_AVG, type, column, size, input_count));
    }
    OK(allfold_accumulator_destroy(accumulator));
    free(inputs), free(out);
}

/* With 256 inputs a rank, the sums of 8-bit integers exceed 16 bits. */
static void check_integer_averages(allfold_comm *comm) {
    for (allfold_type type = ALLFOLD_I8; type <= ALLFOLD_U64; type++) {
        for (allfold_kind kind = ALLFOLD_ALLREDUCE; reduces(kind); kind++) {
            check_integer_average(comm, kind, type, 1, 33);
            check_integer_average(comm, kind, type, 1 + (int)kind % 2, 4500);
            check_integer_average(comm, kind, type, 3, 70);
            check_integer_average(comm, kind, type, MAX_AVERAGE_INPUTS, 17);
        }
    }
}

TEST(integer_averages_of_extreme_values_are_exact) {
    for (int size = 1; size <= 4; size++)
        on_ranks(size, check_integer_averages);
}

static void check_integer_averages_by_every_route(allfold_comm *comm) {
    for (af_algorithm algorithm = AF_DIRECT; algorithm < AF_ALGORITHMS; algorithm++) {
        comm->relay->forced = algorithm;
        check_integer_averages(comm);
    }
}

TEST(integer_averages_are_exact_when_partial_sums_travel_between_hosts) {
    job hosts = job_on_hosts("aabbc");
    job_launch(&hosts, check_integer_averages_by_every_route);
    job_finish(&hosts, -1);
}

/* The sum of an accumulator widens after 1, 128, 256, 32,768 or 65,536 inputs. */
TEST(an_accumulators_integer_average_is_exact_as_its_sum_widens) {
    enum { COUNT = 8, INPUT_COUNT = 65538 };
    static uint64_t columns[COUNT][INPUT_COUNT];
    for (allfold_type type = ALLFOLD_I8; type <= ALLFOLD_U64; type++) {
        allfold_accumulator *accumulator;
        OK(allfold_accumulator_create(&accumulator, COUNT, type, ALLFOLD_AVG));
        for (int n = 1; n <= INPUT_COUNT; n++) {
            uint64_t in[COUNT], out[COUNT];
            for (size_t i = 0; i < COUNT; i++)
                ref_set(type, in, i, columns[i][n - 1] = ref_sample_extreme(type, n, i));
            OK(allfold_accumulator_add(accumulator, in));
            if (n > 4 && __builtin_popcount(n & ~3) > 1)
                continue;
            OK(allfold_apply(CALL(.accumulator = accumulator, .out = out, .count = COUNT,
                                  .type = type, .op = ALLFOLD_AVG)));
            for (size_t i = 0; i < COUNT; i++)
                assert_int_equal(ref_get(type, out, i),
                                 ref_fold(type, ALLFOLD_AVG, type, columns[i], 1, n));
        }
        OK(allfold_accumulator_destroy(accumulator));
    }
}

static void fold_of_nothing(allfold_comm *comm) {
    static const struct {
        allfold_type type;
        allfold_op op;
        uint64_t bits;
    } identities[] = {
        {ALLFOLD_F32, ALLFOLD_SUM, 0},          {ALLFOLD_F64, ALLFOLD_PROD, 0x3ff0000000000000},
        {ALLFOLD_BF16, ALLFOLD_PROD, 0x3f80},   {ALLFOLD_F16, ALLFOLD_MIN, 0x7c00},
        {ALLFOLD_F32, ALLFOLD_MAX, 0xff800000}, {ALLFOLD_F32, ALLFOLD_AVG, 0x7fc00000},
        {ALLFOLD_I16, ALLFOLD_MIN, 0x7fff},     {ALLFOLD_I8, ALLFOLD_MAX, 0x80},
        {ALLFOLD_U32, ALLFOLD_MIN, 0xffffffff}, {ALLFOLD_U8, ALLFOLD_MAX, 0},
        {ALLFOLD_I32, ALLFOLD_PROD, 1},         {ALLFOLD_U16, ALLFOLD_AND, 0xffff},
        {ALLFOLD_BOOL, ALLFOLD_MIN, 1},         {ALLFOLD_BOOL, ALLFOLD_XOR, 0},
        {ALLFOLD_I64, ALLFOLD_AVG, 0}};
    for (size_t i = 0; i < AF_LENGTH(identities); i++) {
        const allfold_type type = identities[i].type;
        uint64_t out[3] = {77, 77, 77};
        allfold_accumulator *none;
        OK(allfold_accumulator_create(&none, 3, type, identities[i].op));
        for (int round = 0; round < 2; round++) {
            allfold_status status =
                allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .accumulator = none, .out = out,
                                       .count = 3, .type = type, .op = identities[i].op));
            if (type == ALLFOLD_I64)
                FAILS(ARGUMENT, "accumulator is empty", status);
            else
                CHECK(status == ALLFOLD_OK && ref_get(type, out, 2) == identities[i].bits);
            OK(allfold_accumulator_add(none, (uint64_t[]){5, 5, 5}));
            OK(allfold_accumulator_reset(none));
        }
        OK(allfold_accumulator_destroy(none));
    }
}

TEST(a_fold_of_nothing_is_the_identity) {
    on_ranks(1, fold_of_nothing);
    on_ranks(3, fold_of_nothing);
}

/* Neither commutative nor associative, on an element of an odd size. */
typedef struct triple {
    uint32_t word[3];
} triple;

static triple mix(triple left, triple right) {
    return (triple){
        {(uint32_t)ref_random(left.word[0], right.word[0]), left.word[1], right.word[2]}};
}

static void mix_all(const void *left, const void *right, void *out, size_t count, void *context) {
    CHECK(*(int *)context == 42 && out != left && out != right);
    for (size_t i = 0; i < count; i++)
        ((triple *)out)[i] = mix(((const triple *)left)[i], ((const triple *)right)[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static triple mixed(int first, int count, size_t index) {
    int k = 1;
    while (2 * k < count)
        k *= 2;
    if (count == 1)
        return (triple){{(uint32_t)ref_random(first, index), first, first}};
    return mix(mixed(first, k, index), mixed(first + k, count - k, index));
}

static void custom_operator(allfold_comm *comm) {
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    int context = 42;
    for (size_t count = 2; count < 30000; count *= 11) {
        triple *in = allocate(2 * count * size * sizeof *in), *out = allocate(count * sizeof *out);
        const void *ins[] = {in, in + count * size};
        for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_REDUCE_SCATTER; kind++) {
            const int inputs = 1 + (int)(count / 2 + kind) % 2;
            for (int which = 0; which < inputs; which++)
                for (size_t i = 0; i < count * size; i++)
                    in[which * count * size + i] = mixed(rank * inputs + which, 1, i);
            OK(allfold_run(comm, CALL(.kind = kind, .ins = ins, .inputs = inputs, .out = out,
                                      .count = count, .op = ALLFOLD_CUSTOM, .combine = mix_all,
                                      .context = &context, .element_size = sizeof(triple))));
            for (size_t i = 0; i < count && (kind != ALLFOLD_REDUCE || rank == 0); i++) {
                triple right =
                    mixed(0, size * inputs, i + (kind == ALLFOLD_REDUCE_SCATTER) * (rank * count));
                CHECK(memcmp(&out[i], &right, sizeof right) == 0);
            }
        }
        free(in), free(out);
    }
}

TEST(a_custom_operator_sees_the_tree_in_order) {
    for (int size = 1; size <= 7; size += size < 3 ? 1 : 4)
        on_ranks(size, custom_operator);
}

RUN_TESTS(T(known_values_from_every_reduction),
          T(the_callers_floating_point_mode_neither_matters_nor_changes),
          T(eight_inputs_give_the_same_bits_on_1_2_4_and_8_ranks),
          T(the_accumulator_builds_the_tree), T(integer_averages_of_extreme_values_are_exact),
          T(integer_averages_are_exact_when_partial_sums_travel_between_hosts),
          T(an_accumulators_integer_average_is_exact_as_its_sum_widens),
          T(a_fold_of_nothing_is_the_identity), T(a_custom_operator_sees_the_tree_in_order))
