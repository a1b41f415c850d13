/* One battery for every instruction set, type and operator, against the scalar reference. */
#include <inttypes.h>
#include <math.h>

#include "fold/fold.h"
#include "scenario.h"

enum { LONGEST = 1100, MOST_SOURCES = 70, MOST_DESTINATIONS = 70, STRIDE = LONGEST * 8 + 64 };

static const af_isa *sets[AF_MOST_ISAS];
static int set_count;

/* Every fourth element is arbitrary bits or an edge: zeros, denormals, infinities, NaNs. */
static uint64_t element(allfold_type type, allfold_op op, uint64_t random) {
    const int bits = 8 * (int)ref_size(type);
    const uint64_t sign = (uint64_t)1 << (bits - 1), all = sign * 2 - 1;
    const uint64_t infinity = ref_is_float(type) ? ref_round(type, INFINITY) : sign / 2;
    const uint64_t edges[] = {0,        sign,         1,   sign + 1, infinity,       infinity - 1,
                              sign - 1, infinity + 1, all, 2,        sign | infinity};
    switch (random % 16) {
    case 0:
    case 1:
        return random >> 4 & all;
    case 2:
    case 3:
        return edges[(random >> 4) % AF_LENGTH(edges)];
    default:
        return ref_sample(type, op, ref_random(random, 0));
    }
}

typedef struct trial {
    allfold_type in, out;
    allfold_op op;
    int sources, destinations;
    size_t count;
    bool in_place, residual;
} trial;

static void check_fold(trial t) {
    static char inputs[MOST_SOURCES + 1][STRIDE], outputs[MOST_DESTINATIONS][STRIDE];
    static char raw[STRIDE], added[STRIDE], first_input[STRIDE];
    const void *sources[MOST_SOURCES];
    void *destinations[MOST_DESTINATIONS];
    const char *residual = inputs[MOST_SOURCES];
    const size_t bytes = t.count * ref_size(t.out), shift = t.count % 5;
    for (size_t i = 0; i < t.count; i++) {
        uint64_t column[MOST_SOURCES];
        for (int k = 0; k < t.sources; k++) {
            uint64_t random = ref_random(t.count + k, i);
            column[k] =
                t.sources < 6 ? element(t.in, t.op, random) : ref_sample(t.in, t.op, random);
            ref_set(t.in, inputs[k] + shift, i, column[k]);
        }
        uint64_t sum = ref_fold(t.in, t.op, t.out, column, t.sources, 1);
        uint64_t addend = element(t.out, ALLFOLD_SUM, ref_random(77, i));
        ref_set(t.out, inputs[MOST_SOURCES], i, addend);
        ref_set(t.out, raw, i, sum);
        ref_set(t.out, added, i, t.residual ? ref_add_residual(t.out, sum, addend) : sum);
    }
    memcpy(first_input, inputs[0], STRIDE);
    for (int k = 0; k < t.sources; k++)
        sources[k] = inputs[k] + shift;

    for (int set = 0; set < set_count; set++) {
        memcpy(inputs[0], first_input, STRIDE);
        for (int k = 0; k < t.destinations; k++) {
            destinations[k] = k == 0 && t.in_place ? inputs[0] + shift : outputs[k] + 1;
            memset(outputs[k], 0x5a, bytes + 2);
        }
        af_fold fold;
        af_fold_set(&fold, sets[set], t.in, t.op, t.out, t.sources);
        af_pass pass = {sources,
                        destinations,
                        t.sources,
                        t.destinations,
                        t.count,
                        .residual = t.residual ? residual : nullptr,
                        .raw_count = t.destinations / 2};
        af_fold_run(&fold, &pass);
        for (int k = 0; k < t.destinations; k++)
            if (memcmp(destinations[k], k < pass.raw_count ? raw : added, bytes) != 0 ||
                outputs[k][0] != 0x5a || outputs[k][bytes + 1] != 0x5a)
                fail_msg("%s: type %d to %d, op %d, %d sources, count %zu, destination %d",
                         sets[set]->name, t.in, t.out, t.op, t.sources, t.count, k);
    }
}

static void battery(allfold_type in, allfold_op op, allfold_type out) {
    const int sources[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 21, 64, 65, 70};
    const size_t counts[] = {0, 1, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257};
    const int destinations[] = {1, 2, 3, 5, MOST_DESTINATIONS};
    int n = 0;
    for (size_t s = 0; s < AF_LENGTH(sources); s++)
        for (size_t c = 0; c <= AF_LENGTH(counts); c++, n++)
            if (sources[s] < 6 || (c == AF_LENGTH(counts) ? sources[s] < 8 : n % 6 == 0))
                check_fold((trial){in, out, op, sources[s], destinations[n % 5],
                                   c < AF_LENGTH(counts) ? counts[c] : LONGEST, n % 2,
                                   ref_is_float(in) && n % 7 < 3});
}

TEST(every_type_and_operator) {
    set_count = af_isa_list(sets);
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BOOL; type++)
        for (allfold_op op = ALLFOLD_SUM; op <= ALLFOLD_XOR; op++)
            if (has_op(type, op))
                battery(type, op, type);
}

TEST(narrower_outputs) {
    set_count = af_isa_list(sets);
    for (allfold_op op = ALLFOLD_SUM; op <= ALLFOLD_AVG; op++) {
        battery(ALLFOLD_F32, op, ALLFOLD_F16);
        battery(ALLFOLD_F32, op, ALLFOLD_BF16);
        battery(ALLFOLD_F64, op, ALLFOLD_F32);
    }
}

/* Sums at and next to multiples of `divisor`, where a rounding error would change the quotient.
 * Each comes as two partial sums. */
static void check_division(const af_isa *isa, allfold_type type, uint64_t divisor) {
    enum { COUNT = 96 };
    const allfold_type sum_type = af_get_sum_type(type, divisor);
    const size_t sum_size = af_types[sum_type].size, unused_bits = 64 - 8 * ref_size(type);
    char partials[2][COUNT * sizeof(__int128)];
    uint64_t expected[COUNT] = {}, actual[COUNT] = {};
    for (size_t i = 0; i < COUNT; i++) {
        const uint64_t bits = i < COUNT / 2 ? ref_sample_extreme(type, divisor, i / 3)
                                            : ref_sample(type, ALLFOLD_AVG, ref_random(divisor, i));
        const __int128 quotient =
            type <= ALLFOLD_I64 ? (__int128)((int64_t)(bits << unused_bits) >> unused_bits) : bits;
        const uint64_t distances[] = {0, 1, divisor - 1};
        const __int128 sum =
            quotient * divisor - (__int128)((quotient > 0) - (quotient < 0)) * distances[i % 3];
        const __int128 parts[] = {sum / 3, sum - sum / 3};
        for (int k = 0; k < 2; k++)
            memcpy(partials[k] + i * sum_size, &parts[k], sum_size);
        ref_set(type, expected, i, (uint64_t)(sum / divisor));
    }
    af_fold fold;
    af_fold_set(&fold, isa, sum_type, ALLFOLD_AVG, type, divisor);
    af_fold_run(&fold, &(af_pass){(const void *[]){partials[0], partials[1]}, (void *[]){actual}, 2,
                                  1, .count = COUNT});
    if (memcmp(actual, expected, sizeof actual) != 0)
        fail_msg("%s: type %d, divisor %" PRIu64, isa->name, type, divisor);
}

TEST(integer_averages_divide_exactly_for_any_number_of_inputs) {
    for (int set = af_isa_list(sets) - 1; set >= 0; set--) {
        for (allfold_type type = ALLFOLD_I8; type <= ALLFOLD_U64; type++) {
            for (uint64_t divisor = 2; divisor <= AF_MAX_KERNEL_DIVISOR;
                 divisor += 1 + divisor / 256)
                check_division(sets[set], type, divisor);
            for (int exponent = 8; exponent < 63; exponent++)
                for (int step = -1; step <= 1; step++)
                    check_division(sets[set], type, ((uint64_t)1 << exponent) + step);
        }
    }
}

static void convert(const af_isa *isa, allfold_type from, const void *in, allfold_type to,
                    void *out, size_t count) {
    af_fold fold;
    af_fold_set(&fold, isa, from, ALLFOLD_SUM, to, 0);
    af_fold_run(&fold, &(af_pass){&in, &out, 1, 1, .count = count});
    for (size_t i = 0; i < count; i++)
        assert_int_equal(ref_get(to, out, i), ref_round(to, ref_value(from, ref_get(from, in, i))));
}

/* Every 16-bit value, and the f32 values at and beside each point where the rounding changes. */
TEST(all_sixteen_bit_conversions) {
    enum { VALUES = 65536 };
    static uint16_t halves[VALUES], narrowed[3 * VALUES];
    static uint32_t widened[VALUES], ties[3 * VALUES];
    for (allfold_type type = ALLFOLD_F16; type <= ALLFOLD_BF16; type++) {
        for (size_t i = 0; i < VALUES; i++) {
            double here = ref_value(type, i), next = ref_value(type, (i + 1) % VALUES);
            if (isinf(next))
                next = 2 * here - ref_value(type, i - 1);
            halves[i] = i;
            for (int side = 0; side < 3; side++)
                ties[3 * i + side] = ref_round(ALLFOLD_F32, (here + next) / 2) + side - 1;
        }
        for (int set = af_isa_list(sets) - 1; set >= 0; set--) {
            convert(sets[set], type, halves, ALLFOLD_F32, widened, VALUES);
            convert(sets[set], ALLFOLD_F32, ties, type, narrowed, AF_LENGTH(ties));
        }
    }
}

/* The reference itself, against values known from the formats' definitions. */
TEST(the_reference_rounds_as_ieee_says) {
    assert_int_equal(ref_round(ALLFOLD_F16, 1), 0x3c00);
    assert_int_equal(ref_round(ALLFOLD_F16, 65519), 0x7bff);
    assert_int_equal(ref_round(ALLFOLD_F16, 65520), 0x7c00);
    assert_int_equal(ref_round(ALLFOLD_F16, 0x1p-25), 0);
    assert_int_equal(ref_round(ALLFOLD_F16, -0x1.8p-24), 0x8002);
    assert_int_equal(ref_round(ALLFOLD_BF16, 257), 0x4380);
    assert_int_equal(ref_round(ALLFOLD_BF16, 259), 0x4382);
    for (uint64_t i = 0; i < 20000; i++) {
        uint64_t bits = ref_random(3, i) & ~((uint64_t)1 << 62); /* finite */
        double value, small = ldexp((double)(int64_t)ref_random(4, i), (int)(i % 300) - 220);
        float rounded = (float)small;
        memcpy(&value, &bits, sizeof value);
        assert_true(ref_value(ALLFOLD_F64, bits) == value);
        assert_int_equal(ref_round(ALLFOLD_F64, value), bits);
        assert_int_equal(ref_round(ALLFOLD_F32, small), ref_get(ALLFOLD_F32, &rounded, 0));
    }
}

static void check_norm(allfold_type type, size_t columns, bool f32_weight, bool round_first) {
    const allfold_type weight_type = f32_weight ? ALLFOLD_F32 : type;
    const size_t bytes = columns * ref_size(type);
    char *row = allocate(bytes), *weight = allocate(columns * ref_size(weight_type));
    char *right = allocate(bytes), *got = allocate(2 * bytes);
    for (size_t i = 0; i < columns; i++) {
        ref_set(type, row, i, ref_sample(type, ALLFOLD_SUM, ref_random(columns, i)));
        ref_set(weight_type, weight, i, element(weight_type, ALLFOLD_SUM, ref_random(5, i)));
    }
    ref_norm(type, row, columns, weight, weight_type, 1e-6, round_first, right);
    for (int set = af_isa_list(sets) - 1; set >= 0; set--) {
        memset(got, 0, 2 * bytes);
        sets[set]->norm(type)(&(af_row){row, weight, (void *[]){got + bytes, got}, 2, columns, 1e-6,
                                        f32_weight, round_first, row, bytes});
        assert_memory_equal(got, right, bytes);
        assert_memory_equal(got + bytes, right, bytes);
        assert_int_equal(got[2 * bytes], 0);
    }
    free(row), free(weight), free(right), free(got);
}

TEST(norm_of_every_row_length) {
    const size_t long_rows[] = {383, 512, 897, 1025, 2880, 4096, 5120, 8191};
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BF16; type++)
        for (size_t i = 1; i < 300 + AF_LENGTH(long_rows); i++)
            check_norm(type, i < 300 ? i : long_rows[i - 300], i % 2, i % 3 == 0);
}

static void check_copy(typeof(&af_copy) copy, size_t bytes, size_t lead) {
    enum { PAGE = 4096, ROOM = 4 * PAGE };
    alignas(PAGE) uint8_t from[ROOM], to[ROOM] = {}, wanted[ROOM] = {};
    for (size_t i = 0; i < ROOM; i++)
        from[i] = (uint8_t)ref_random(i, 0);
    memcpy(wanted + lead, from, bytes);
    copy(to + lead, from, bytes);
    assert_memory_equal(to, wanted, ROOM);
}

TEST(copies_of_any_length_and_alignment) {
    static const size_t lengths[] = {0, 1, 2047, 2048, 2049, 4096, 10001};
    for (size_t i = 0; i < AF_LENGTH(lengths); i++) {
        for (size_t lead = 0; lead < 70; lead++) {
            check_copy(af_copy, lengths[i], lead);
            check_copy(af_copy_in_steps, lengths[i], lead);
        }
    }
}

RUN_TESTS(T(the_reference_rounds_as_ieee_says), T(every_type_and_operator), T(narrower_outputs),
          T(integer_averages_divide_exactly_for_any_number_of_inputs),
          T(all_sixteen_bit_conversions), T(norm_of_every_row_length),
          T(copies_of_any_length_and_alignment))
