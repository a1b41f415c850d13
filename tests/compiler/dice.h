/* Seeded choices, and text that grows. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "base/common.h"
#include "base/hash.h"

typedef struct draft {
    uint64_t seed;
    size_t length;
    char text[1 << 17];
} draft;

static inline int roll(draft *d, int sides) {
    return (int)((af_scramble(d->seed += 0x1234567) >> 20) % sides);
}

#define PICK(d, ...)                                                                               \
    ((const char *[]){__VA_ARGS__})[roll(d, AF_LENGTH(((const char *[]){__VA_ARGS__})))]

static inline AF_PRINTF(2) void add(draft *d, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    d->length += vsnprintf(d->text + d->length, sizeof d->text - d->length, format, arguments);
    d->length = af_min(d->length, sizeof d->text - 1);
    va_end(arguments);
}
