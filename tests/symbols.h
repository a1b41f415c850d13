/* Symbolic values, for proving what plans compute. */
#pragma once

#include "reference.h"

/* A symbol is a hash of an expression; 0 is "unwritten". Joining does not commute or associate. */
typedef uint64_t symbol;

static inline symbol leaf(int rank, int part) {
    return ref_random(rank + 1, part) | 1;
}

static inline symbol join(symbol left, symbol right) {
    return ref_random(left, right) | 1;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static inline symbol tree(const symbol *x, int count) {
    int k = 1;
    while (2 * k < count)
        k *= 2;
    return count == 1 ? x[0] : join(tree(x, k), tree(x + k, count - k));
}
