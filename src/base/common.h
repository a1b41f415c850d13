/* Compiler hints and size arithmetic that every layer uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define AF_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define AF_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define AF_INLINE static inline __attribute__((always_inline))
#define AF_COLD __attribute__((cold))
#define AF_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define AF_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

constexpr size_t AF_KIB = 1024;
constexpr size_t AF_LINE = 64;
/* Words that different cores write lie this far apart, since CPUs fetch cache lines in pairs. */
#define AF_APART 128

static inline size_t af_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t af_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t af_divide_up(size_t value, size_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline size_t af_round_up(size_t value, size_t unit) {
    return af_divide_up(value, unit) * unit;
}

/* The logarithm of a positive number, rounded down. */
static inline int af_log2(int number) {
    return 31 - __builtin_clz(number);
}

/* The size of the left subtree of a fold's node with `count` leaves, at least two. */
static inline int af_tree_split(int count) {
    return 1 << af_log2(count - 1);
}
