#include "reference.h"

#include <math.h>
#include <string.h>

typedef struct format {
    int bytes;
    int fraction_bits; /* 0 for integers */
    bool is_signed;
} format;

static const format formats[] = {
    [ALLFOLD_F64] = {8, 52, true}, [ALLFOLD_F32] = {4, 23, true}, [ALLFOLD_F16] = {2, 10, true},
    [ALLFOLD_BF16] = {2, 7, true}, [ALLFOLD_I8] = {1, 0, true},   [ALLFOLD_I16] = {2, 0, true},
    [ALLFOLD_I32] = {4, 0, true},  [ALLFOLD_I64] = {8, 0, true},  [ALLFOLD_U8] = {1, 0, false},
    [ALLFOLD_U16] = {2, 0, false}, [ALLFOLD_U32] = {4, 0, false}, [ALLFOLD_U64] = {8, 0, false},
    [ALLFOLD_BOOL] = {1, 0, false}};

size_t ref_size(allfold_type type) {
    return formats[type].bytes;
}

bool ref_is_float(allfold_type type) {
    return formats[type].fraction_bits;
}

uint64_t ref_get(allfold_type type, const void *buffer, size_t index) {
    uint64_t element = 0;
    memcpy(&element, (const char *)buffer + index * ref_size(type), ref_size(type));
    return element;
}

void ref_set(allfold_type type, void *buffer, size_t index, uint64_t element) {
    memcpy((char *)buffer + index * ref_size(type), &element, ref_size(type));
}

static uint64_t sign_bit(allfold_type type) {
    return (uint64_t)1 << (8 * formats[type].bytes - 1);
}

static uint64_t wrap(allfold_type type, uint64_t value) {
    return value & (sign_bit(type) * 2 - 1);
}

static int64_t as_signed(allfold_type type, uint64_t element) {
    return (int64_t)((element ^ sign_bit(type)) - sign_bit(type));
}

/* ---- Floats -------------------------------------------------------------------------------- */

static int top_exponent(allfold_type type) {
    return (int)((sign_bit(type) - 1) >> formats[type].fraction_bits);
}

double ref_value(allfold_type type, uint64_t element) {
    const int bits = formats[type].fraction_bits, top = top_exponent(type);
    const uint64_t one = (uint64_t)1 << bits, fraction = element & (one - 1);
    const int exponent = (int)(element >> bits) & top;
    double magnitude = exponent == top ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp((double)fraction, 1 - top / 2 - bits)
                                       : ldexp((double)(one + fraction), exponent - top / 2 - bits);
    return element & sign_bit(type) ? -magnitude : magnitude;
}

uint64_t ref_round(allfold_type type, double value) {
    const int bits = formats[type].fraction_bits, top = top_exponent(type);
    const uint64_t infinity = (uint64_t)top << bits, sign = signbit(value) ? sign_bit(type) : 0;
    if (isnan(value))
        return infinity | (uint64_t)1 << (bits - 1);
    if (value == 0 || isinf(value) || ilogb(value) > top / 2)
        return sign | (value == 0 ? 0 : infinity);
    const int exponent = ilogb(value) < 1 - top / 2 ? 1 - top / 2 : ilogb(value);
    const uint64_t units = (uint64_t)nearbyint(ldexp(fabs(value), bits - exponent));
    return sign | (((uint64_t)(exponent + top / 2 - 1) << bits) + units);
}

/* One f64 operation on f32 operands, rounded to f32, gives the f32 operation's result. */
static double accumulated(allfold_type type, double value) {
    return type == ALLFOLD_F64 ? value : (float)value;
}

static double combine_floats(allfold_type type, allfold_op op, double a, double b) {
    if (op != ALLFOLD_MIN && op != ALLFOLD_MAX)
        return accumulated(type, op == ALLFOLD_PROD ? a * b : a + b);
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (op == ALLFOLD_MIN) ? a : b;
}

/* ---- Integers ------------------------------------------------------------------------------ */

static uint64_t combine_integers(allfold_type type, allfold_op op, uint64_t a, uint64_t b) {
    bool a_is_less = formats[type].is_signed ? as_signed(type, a) < as_signed(type, b) : a < b;
    switch (op) {
    case ALLFOLD_PROD:
        return wrap(type, a * b);
    case ALLFOLD_MIN:
        return a_is_less ? a : b;
    case ALLFOLD_MAX:
        return a_is_less ? b : a;
    case ALLFOLD_AND:
        return a & b;
    case ALLFOLD_OR:
        return a | b;
    case ALLFOLD_XOR:
        return a ^ b;
    default:
        return type == ALLFOLD_BOOL ? a | b : wrap(type, a + b);
    }
}

/* ---- The tree ------------------------------------------------------------------------------ */

typedef struct partial {
    double real;
    uint64_t whole;
} partial;

static size_t left_size(size_t count) {
    size_t k = 1;
    while (2 * k < count)
        k *= 2;
    return k;
}

/* The fold of `count` groups, each the fold of `group` elements. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static partial tree(allfold_type type, allfold_op op, const uint64_t *elements, size_t count,
                    size_t group) {
    if (count == 1 && group > 1)
        return tree(type, op, elements, group, 1);
    if (count == 1 && ref_is_float(type))
        return (partial){.real = ref_value(type, *elements)};
    if (count == 1)
        return (partial){.whole = type == ALLFOLD_BOOL ? *elements != 0 : *elements};
    const size_t k = left_size(count);
    partial a = tree(type, op, elements, k, group);
    partial b = tree(type, op, elements + k * group, count - k, group);
    if (ref_is_float(type))
        return (partial){.real = combine_floats(type, op, a.real, b.real)};
    return (partial){.whole = combine_integers(type, op, a.whole, b.whole)};
}

static uint64_t average_integers(allfold_type type, const uint64_t *elements, int count) {
    __int128 sum = 0;
    for (int i = 0; i < count; i++)
        sum += formats[type].is_signed ? (__int128)as_signed(type, elements[i]) : elements[i];
    return wrap(type, (uint64_t)(sum / count));
}

uint64_t ref_fold(allfold_type type, allfold_op op, allfold_type out, const uint64_t *elements,
                  int ranks, int inputs) {
    if (op == ALLFOLD_AVG && !ref_is_float(type))
        return average_integers(type, elements, ranks * inputs);
    const int divisor = op == ALLFOLD_AVG ? ranks * inputs : 1;
    partial total = tree(type, op, elements, ranks, inputs);
    if (ref_is_float(type))
        return ref_round(out, accumulated(type, total.real / (double)divisor));
    return total.whole;
}

/* ---- The epilogue -------------------------------------------------------------------------- */

uint64_t ref_add_residual(allfold_type type, uint64_t sum, uint64_t residual) {
    return ref_round(type, accumulated(type, ref_value(type, sum) + ref_value(type, residual)));
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static double squares(allfold_type type, const void *row, size_t first, size_t count) {
    if (count == 1) {
        double h = ref_value(type, ref_get(type, row, first));
        return accumulated(type, h * h);
    }
    const size_t k = left_size(count);
    return accumulated(type,
                       squares(type, row, first, k) + squares(type, row, first + k, count - k));
}

void ref_norm(allfold_type type, const void *row, size_t columns, const void *weight,
              allfold_type weight_type, double eps, bool round_before_weight, void *normed) {
    double mean = accumulated(type, squares(type, row, 0, columns) / (double)columns);
    double root = accumulated(type, sqrt(accumulated(type, mean + accumulated(type, eps))));
    double inv = accumulated(type, 1 / root);
    for (size_t i = 0; i < columns; i++) {
        double scaled = accumulated(type, ref_value(type, ref_get(type, row, i)) * inv);
        if (round_before_weight)
            scaled = ref_value(type, ref_round(type, scaled));
        double factor = ref_value(weight_type, ref_get(weight_type, weight, i));
        ref_set(type, normed, i, ref_round(type, accumulated(type, scaled * factor)));
    }
}

/* ---- Inputs -------------------------------------------------------------------------------- */

uint64_t ref_random(uint64_t seed, uint64_t index) {
    uint64_t x = seed * 0xd1342543de82ef95U + index + 1;
    for (int round = 0; round < 3; round++)
        x = (x ^ x >> 29) * 0x9e3779b97f4a7c15U;
    return x ^ x >> 32;
}

uint64_t ref_sample_extreme(allfold_type integer, uint64_t input, uint64_t index) {
    const uint64_t random = ref_random(input, index);
    const uint64_t minimum = formats[integer].is_signed ? sign_bit(integer) : 0;
    const uint64_t distance = index % 8 < 2 ? 0 : random >> 8 & 1;
    const uint64_t values[] = {minimum + distance, minimum - 1 - distance, (random >> 16) % 5 - 2};
    return wrap(integer, values[index % 8 < 4 ? index % 2 : random % 3]);
}

/* Sums get terms of very different sizes, and products get factors near 1 or odd ones, so that many
 * inputs give neither zero nor infinity. */
uint64_t ref_sample(allfold_type type, allfold_op op, uint64_t random) {
    if (type == ALLFOLD_BOOL)
        return random & 1;
    if (!ref_is_float(type))
        return wrap(type, random | (op == ALLFOLD_PROD));
    double fraction = ldexp((double)(random >> 11), -53);
    double magnitude = op == ALLFOLD_PROD ? 0.75 + 0.55 * fraction
                                          : ldexp(1 + fraction, (int)(random >> 1 & 15) - 10);
    return ref_round(type, random & 1 ? -magnitude : magnitude);
}
