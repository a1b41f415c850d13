/* Vector types, for a header that has defined VECTOR_BYTES. Values travel as `bits` and are cast
 * where arithmetic happens. */
#pragma once

#include <string.h>

#include "base/common.h"

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(double) f64s;
typedef VECTOR_OF(float) f32s;
typedef VECTOR_OF(int8_t) i8s;
typedef VECTOR_OF(int16_t) i16s;
typedef VECTOR_OF(int32_t) i32s;
typedef VECTOR_OF(int64_t) i64s;
typedef VECTOR_OF(uint8_t) u8s;
typedef VECTOR_OF(uint16_t) u16s;
typedef VECTOR_OF(uint32_t) u32s;
typedef VECTOR_OF(uint64_t) u64s;
typedef u32s bits;

/* Kernels work on two vectors of the accumulator type at a time, which is one vector of a type that
 * is half as wide. */
typedef struct block {
    bits low, high;
} block;

AF_INLINE bits blend(bits mask, bits if_set, bits if_clear) {
    return (if_set & mask) | (if_clear & ~mask);
}

/* Rounds to nearest even, leaving the bf16 in the upper half. A NaN's lower half must be zero. */
AF_INLINE bits round_to_upper_half(bits value) {
    return value + 0x7fff + (value >> 16 & 1);
}

#ifndef HAS_MASKED_ACCESS
/* The first min(bytes, 8) bytes of a little-endian word; the rest loads as zero. */
AF_INLINE uint64_t load_partial_word(const char *from, size_t bytes) {
    uint64_t word;
    uint32_t first, last;
    if (bytes >= 8) {
        memcpy(&word, from, 8);
        return word;
    }
    if (bytes >= 4) { /* the two loads overlap */
        memcpy(&first, from, 4);
        memcpy(&last, from + bytes - 4, 4);
        return first | (uint64_t)last << 8 * (bytes - 4);
    }
    for (word = 0; bytes > 0; bytes--)
        word = word << 8 | (uint8_t)from[bytes - 1];
    return word;
}

AF_INLINE void store_partial_word(char *to, uint64_t word, size_t bytes) {
    if (bytes >= 8) {
        memcpy(to, &word, 8);
        return;
    }
    if (bytes & 4) {
        memcpy(to, &word, 4);
        to += 4;
        word >>= 32;
    }
    if (bytes & 2) {
        memcpy(to, &word, 2);
        to += 2;
        word >>= 16;
    }
    if (bytes & 1)
        *to = (char)word;
}

/* The first `bytes` of a vector; the rest loads as zero. These two are not inlined: each kernel has
 * up to 20 calls, whose copies would be half of its code and of its compile time. */
[[gnu::noinline]] static bits load_some(const char *from, size_t bytes) {
    u64s words = {};
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTOR_BYTES / 8; i++) {
        if (8 * i >= bytes)
            break;
        words[i] = load_partial_word(from + 8 * i, bytes - 8 * i);
    }
    return (bits)words;
}

[[gnu::noinline]] static void store_some(char *to, bits value, size_t bytes) {
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTOR_BYTES / 8; i++) {
        if (8 * i >= bytes)
            break;
        store_partial_word(to + 8 * i, ((u64s)value)[i], bytes - 8 * i);
    }
}
#endif
