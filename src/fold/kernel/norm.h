/* The RMSNorm kernel: the tree over a row's squares, then the scaling. */
#pragma once

#include <math.h>

#include "fold/isa.h"
#include "fold/kernel/block.h"

/* The arithmetic leaves the links between cores idle, so each of the two passes over the row
 * fetches half a row of what comes next. */
AF_INLINE void fetch_next(const af_row *row, size_t offset, size_t bytes) {
    if (offset + bytes <= row->next_bytes)
        claim((const char *)row->next + offset, bytes);
}

/* If the lanes of a and then b hold the sums of consecutive subtrees of one height, the result's
 * lanes hold those of the next height. */
AF_INLINE bits next_height(allfold_type accumulator, bits a, bits b) {
    if (accumulator == ALLFOLD_F64)
        return (bits)add_neighbours_f64((f64s)a, (f64s)b);
    return (bits)add_neighbours_f32((f32s)a, (f32s)b);
}

/* Past its end a row reads as zeros. No square is -0, so adding +0 changes nothing, and the tree
 * over the padded row is the tree over the row. */
AF_INLINE bits block_squares(allfold_type type, const af_row *row, size_t at, bool whole) {
    const allfold_type accumulator = af_types[type].accumulator;
    const size_t length = block_length(accumulator);
    if (!whole && at >= row->columns)
        return (bits){};
    block value = load(type, accumulator, (const char *)row->values + at * af_types[type].size,
                       whole ? length : af_min(length, row->columns - at), whole);
    value = combine(accumulator, ALLFOLD_PROD, value, value);
    return next_height(accumulator, value.low, value.high);
}

enum { GROUP_BLOCKS = 4 };

AF_INLINE bits group_squares(allfold_type type, const af_row *row, size_t at, bool whole) {
    const allfold_type accumulator = af_types[type].accumulator;
    const size_t length = block_length(accumulator);
    bits left = next_height(accumulator, block_squares(type, row, at, whole),
                            block_squares(type, row, at + length, whole));
    bits right = next_height(accumulator, block_squares(type, row, at + 2 * length, whole),
                             block_squares(type, row, at + 3 * length, whole));
    return next_height(accumulator, left, right);
}

/* Groups merge as the bits of a counter carry: waiting[h] is in use if bit h of their number is
 * set. Returns the row's sum in lane 0. */
AF_INLINE bits row_squares(allfold_type type, const af_row *row) {
    const allfold_type accumulator = af_types[type].accumulator;
    const size_t length = GROUP_BLOCKS * block_length(accumulator);
    const bits zero = {};
    bits waiting[64];
    size_t groups = 0;
    for (size_t at = 0; at < row->columns; at += length, groups++) {
        fetch_next(row, at * af_types[type].size / 2, length * af_types[type].size / 2);
        bits sums = at + length <= row->columns ? group_squares(type, row, at, true)
                                                : group_squares(type, row, at, false);
        int height = 0;
        for (; groups >> height & 1; height++)
            sums = next_height(accumulator, waiting[height], sums);
        waiting[height] = sums;
    }
    bits sums = zero;
    for (int height = 0; groups >> height; height++)
        sums = groups >> height & 1 ? next_height(accumulator, waiting[height], sums)
                                    : next_height(accumulator, sums, zero);
    for (size_t lanes = block_length(accumulator) / 2; lanes > 1; lanes /= 2)
        sums = next_height(accumulator, sums, zero);
    return sums;
}

AF_INLINE double inverse_rms(allfold_type type, const af_row *row) {
    bits sum = row_squares(type, row);
    if (type == ALLFOLD_F64)
        return 1 / sqrt(((f64s)sum)[0] / (double)row->columns + row->eps);
    return 1 / sqrtf(((f32s)sum)[0] / (float)row->columns + (float)row->eps);
}

AF_INLINE void scale_block(allfold_type type, const af_row *row, char *first, block inverse,
                           size_t at, size_t count, bool whole) {
    const allfold_type accumulator = af_types[type].accumulator;
    const size_t offset = at * af_types[type].size;
    const char *weights = row->weight;
    block value = load(type, accumulator, (const char *)row->values + offset, count, whole);
    block weight = type != ALLFOLD_F32 && row->f32_weight
                       ? load(ALLFOLD_F32, accumulator, weights + at * sizeof(float), count, whole)
                       : load(type, accumulator, weights + offset, count, whole);
    value = combine(accumulator, ALLFOLD_PROD, value, inverse);
    if (row->round_before_weight)
        value = round_to(type, accumulator, value, true);
    value = narrow(type, accumulator, combine(accumulator, ALLFOLD_PROD, value, weight));
    store(type, accumulator, first + offset, value, count, whole);
    for (int i = 1; i < row->destination_count; i++)
        store(type, accumulator, (char *)row->destinations[i] + offset, value, count, whole);
}

/* Returns the number of elements that whole blocks cover. */
AF_INLINE size_t scale_blocks(allfold_type type, const af_row *row, block inverse) {
    const size_t length = block_length(af_types[type].accumulator);
    char *first = row->destinations[0];
    size_t at = 0;
    for (; at + length <= row->columns; at += length) {
        fetch_next(row, (row->columns + at) * af_types[type].size / 2, 1);
        scale_block(type, row, first, inverse, at, length, true);
    }
    return at;
}

AF_INLINE void norm_row(allfold_type type, const af_row *given) {
    const af_row row = *given; /* a copy that the stores cannot alias */
    const block inverse = splat(af_types[type].accumulator, inverse_rms(type, &row));
    af_row usual = row;
    usual.destination_count = 1;
    usual.f32_weight = usual.round_before_weight = false;
    size_t at = row.destination_count == 1 && !row.f32_weight && !row.round_before_weight
                    ? scale_blocks(type, &usual, inverse)
                    : scale_blocks(type, &row, inverse);
    if (at < row.columns)
        scale_block(type, &row, row.destinations[0], inverse, at, row.columns - at, false);
}
