/* The kernels of exact integer averages, as plain loops that the compiler vectorises. They have the
 * pairs of types that up to AF_MAX_KERNEL_DIVISOR inputs need; fold/average.c handles the others.
 */
#pragma once

#include <float.h>
#include <string.h>

#include "fold/isa.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */

/* Buffers may have any alignment. */
#define DEFINE_ELEMENT(TYPE, type)                                                                 \
    typedef type element_##TYPE __attribute__((aligned(1), may_alias))
DEFINE_ELEMENT(I8, int8_t);
DEFINE_ELEMENT(I16, int16_t);
DEFINE_ELEMENT(I32, int32_t);
DEFINE_ELEMENT(I64, int64_t);
DEFINE_ELEMENT(U8, uint8_t);
DEFINE_ELEMENT(U16, uint16_t);
DEFINE_ELEMENT(U32, uint32_t);
DEFINE_ELEMENT(U64, uint64_t);

#define TYPE_PAIR(first, second) ((first) * (AF_I128 + 1) + (second))

/* ---- Sums ---------------------------------------------------------------------------------- */

/* clang-format off */
#define ADD_KERNELS(X)                                                                             \
    X(I8, I16) X(U8, I16) X(I16, I16)                                                              \
    X(I8, I32) X(U8, I32) X(I16, I32) X(U16, I32) X(I32, I32)                                      \
    X(I32, I64) X(U32, I64) X(I64, I64)
/* clang-format on */

#define DEFINE_ADD(IN, SUM)                                                                        \
    static void add_##IN##_to_##SUM(void *restrict memory, const void *const sources[AF_RADIX],    \
                                    size_t count) {                                                \
        element_##SUM *sums = memory;                                                              \
        const element_##IN *a = sources[0], *b = sources[1], *c = sources[2], *d = sources[3];     \
        for (size_t i = 0; i < count; i++)                                                         \
            sums[i] = (element_##SUM)(sums[i] + a[i] + b[i] + c[i] + d[i]);                        \
    }
ADD_KERNELS(DEFINE_ADD)

/* The two words of a 128-bit integer are separate elements, since __int128 is not vectorised. */
AF_INLINE void add_element(allfold_type type, const element_U64 *words, size_t i, uint64_t *low,
                           uint64_t *high) {
    const uint64_t addend = words[type == AF_I128 ? 2 * i : i];
    *low += addend;
    *high += (*low < addend) + (type == AF_I128       ? words[2 * i + 1]
                                : type == ALLFOLD_I64 ? -(addend >> 63)
                                                      : 0);
}

#define DEFINE_ADD_TO_I128(IN, type)                                                               \
    static void add_##IN##_to_I128(void *restrict memory, const void *const sources[AF_RADIX],     \
                                   size_t count) {                                                 \
        element_U64 *sums = memory;                                                                \
        const element_U64 *a = sources[0], *b = sources[1], *c = sources[2], *d = sources[3];      \
        for (size_t i = 0; i < count; i++) {                                                       \
            uint64_t low = sums[2 * i], high = sums[2 * i + 1];                                    \
            add_element(type, a, i, &low, &high);                                                  \
            add_element(type, b, i, &low, &high);                                                  \
            add_element(type, c, i, &low, &high);                                                  \
            add_element(type, d, i, &low, &high);                                                  \
            sums[2 * i] = low, sums[2 * i + 1] = high;                                             \
        }                                                                                          \
    }
DEFINE_ADD_TO_I128(I64, ALLFOLD_I64)
DEFINE_ADD_TO_I128(U64, ALLFOLD_U64)
DEFINE_ADD_TO_I128(I128, AF_I128)

#define ADD_CASE(IN, SUM)                                                                          \
    case TYPE_PAIR(ALLFOLD_##IN, ALLFOLD_##SUM):                                                   \
        return add_##IN##_to_##SUM;

static af_add_kernel *find_integer_add(allfold_type in, allfold_type sum) {
    switch (TYPE_PAIR(in, sum)) {
        ADD_KERNELS(ADD_CASE)
    case TYPE_PAIR(ALLFOLD_I64, AF_I128):
        return add_I64_to_I128;
    case TYPE_PAIR(ALLFOLD_U64, AF_I128):
        return add_U64_to_I128;
    case TYPE_PAIR(AF_I128, AF_I128):
        return add_I128_to_I128;
    default:
        return nullptr;
    }
}

/* ---- Quotients ----------------------------------------------------------------------------- */

/* For |value| < 2^51. Only AVX-512 and NEON have an instruction that converts 64-bit lanes. */
AF_INLINE double convert_int64(int64_t value) {
    const uint64_t biased_bits = 0x4338000000000000 + (uint64_t)value;
    double biased;
    memcpy(&biased, &biased_bits, sizeof biased);
    return biased - 0x1.8p52;
}

/* clang-format off */
#define DIVIDE_KERNELS(X)                                                                          \
    X(I16, I8, float, FLT_EPSILON, (float)) X(I16, U8, float, FLT_EPSILON, (float))                \
    X(I32, I8, double, DBL_EPSILON, (double)) X(I32, U8, double, DBL_EPSILON, (double))            \
    X(I32, I16, double, DBL_EPSILON, (double)) X(I32, U16, double, DBL_EPSILON, (double))          \
    X(I64, I32, double, DBL_EPSILON, convert_int64) X(I64, U32, double, DBL_EPSILON, convert_int64)
/* clang-format on */

/* A power of two is a shift, after a bias that makes it truncate. Any other divisor is a product
 * with a reciprocal that is too large by 4 epsilon. That lifts a whole quotient over its rounding
 * errors, and no other quotient to the next integer, since |sum| * 6 epsilon < 1. */
#define DEFINE_DIVIDE(SUM, OUT, real, epsilon, convert)                                            \
    static void divide_##SUM##_to_##OUT(void *restrict destination, const void *restrict memory,   \
                                        size_t count, uint64_t divisor) {                          \
        element_##OUT *quotients = destination;                                                    \
        const element_##SUM *sums = memory;                                                        \
        const element_##SUM bias = (element_##SUM)(divisor - 1);                                   \
        const int top = 8 * sizeof bias - 1, shift = __builtin_ctzll(divisor) & top;               \
        const real reciprocal = (1 + 4 * epsilon) / (real)divisor;                                 \
        if ((divisor & (divisor - 1)) == 0)                                                        \
            for (size_t i = 0; i < count; i++)                                                     \
                quotients[i] =                                                                     \
                    (element_##OUT)((element_##SUM)(sums[i] + (sums[i] >> top & bias)) >> shift);  \
        else                                                                                       \
            for (size_t i = 0; i < count; i++)                                                     \
                quotients[i] = (element_##OUT)(convert(sums[i]) * reciprocal);                     \
    }
DIVIDE_KERNELS(DEFINE_DIVIDE)

static void divide_I128(void *restrict destination, const void *restrict memory, size_t count,
                        uint64_t divisor) {
    element_U64 *quotients = destination;
    const element_U64 *words = memory;
    const int shift = __builtin_ctzll(divisor);
    if (divisor >> shift == 1) {
        for (size_t i = 0; i < count; i++) {
            const uint64_t low = words[2 * i], high = words[2 * i + 1];
            const uint64_t is_inexact = ((low & (divisor - 1)) + (divisor - 1)) >> shift;
            quotients[i] = (low >> shift | high << (64 - shift)) + (high >> 63 & is_inexact);
        }
        return;
    }
    for (size_t i = 0; i < count; i++) {
        __int128 sum;
        memcpy(&sum, &words[2 * i], sizeof sum);
        quotients[i] = (uint64_t)(sum / divisor);
    }
}

#define DIVIDE_CASE(SUM, OUT, ...)                                                                 \
    case TYPE_PAIR(ALLFOLD_##SUM, ALLFOLD_##OUT):                                                  \
        return divide_##SUM##_to_##OUT;

static af_divide_kernel *find_divide(allfold_type sum, allfold_type out) {
    switch (TYPE_PAIR(sum, out)) {
        DIVIDE_KERNELS(DIVIDE_CASE)
    default:
        return divide_I128;
    }
}

/* ---- Two inputs ---------------------------------------------------------------------------- */

#define PAIR_KERNELS(X) X(I8) X(I16) X(I32) X(I64) X(U8) X(U16) X(U32) X(U64)

/* a + b is 2 * (a & b) + (a ^ b), so no wider type is needed. */
#define DEFINE_PAIR(TYPE)                                                                          \
    static void average_pair_##TYPE(void *restrict destination, const void *restrict left,         \
                                    const void *restrict right, size_t count) {                    \
        element_##TYPE *averages = destination;                                                    \
        const element_##TYPE *a = left, *b = right;                                                \
        const int top = 8 * sizeof *a - 1;                                                         \
        for (size_t i = 0; i < count; i++) {                                                       \
            const element_##TYPE different = a[i] ^ b[i];                                          \
            const element_##TYPE floor = (element_##TYPE)((a[i] & b[i]) + (different >> 1));       \
            const element_##TYPE sign = af_is_signed(ALLFOLD_##TYPE) ? floor >> top : 0;           \
            averages[i] = (element_##TYPE)(floor + (sign & different & 1));                        \
        }                                                                                          \
    }
PAIR_KERNELS(DEFINE_PAIR)
/* NOLINTEND(bugprone-macro-parentheses) */

#define PAIR_ENTRY(TYPE) [ALLFOLD_##TYPE] = average_pair_##TYPE,

static af_pair_average_kernel *find_pair_average(allfold_type type) {
    static af_pair_average_kernel *const kernels[AF_TYPES] = {PAIR_KERNELS(PAIR_ENTRY)};
    return kernels[type];
}
