/* The fold kernel: up to AF_RADIX sources, any number of destinations, one pass. */
#pragma once

#include "fold/isa.h"
#include "fold/kernel/block.h"

/* The compile-time arguments of one kernel. */
typedef struct variant {
    allfold_type in, accumulator, out;
    allfold_op op;
} variant;

/* The shape of a pass. The commonest shapes are constants in loops of their own. */
typedef struct shape {
    int sources, destinations, raw;
    bool residual, scaled;
} shape;

/* A pass's pointers, in registers. */
typedef struct operands {
    const char *sources[AF_RADIX], *residual;
    char *first, *second;
    void *const *destinations;
    bool by_reciprocal;
    block scale;
} operands;

/* The tree for up to four is a, a + b, (a + b) + c or (a + b) + (c + d). */
AF_INLINE block fold_sources(variant v, shape s, const operands *o, size_t at, size_t count,
                             bool whole) {
    const size_t offset = at * af_types[v.in].size;
    block left = load(v.in, v.accumulator, o->sources[0] + offset, count, whole);
    if (s.sources > 1)
        left = combine(v.accumulator, v.op, left,
                       load(v.in, v.accumulator, o->sources[1] + offset, count, whole));
    if (s.sources > 2) {
        block right = load(v.in, v.accumulator, o->sources[2] + offset, count, whole);
        if (s.sources > 3)
            right = combine(v.accumulator, v.op, right,
                            load(v.in, v.accumulator, o->sources[3] + offset, count, whole));
        left = combine(v.accumulator, v.op, left, right);
    }
    if (s.scaled)
        left = o->by_reciprocal ? combine(v.accumulator, ALLFOLD_PROD, left, o->scale)
                                : float_divide(v.accumulator, left, o->scale);
    return left;
}

/* As signed integers, these are in the order of the floats, with the NaNs at both ends. Applied
 * twice it gives the floats back. */
AF_INLINE i16s order_key(i16s half) {
    return half ^ (half >> 15 & 0x7fff);
}

/* The least or greatest 16-bit float needs no conversion, and no order of folding changes it. */
AF_INLINE block extreme_of_halves(variant v, shape s, const operands *o, size_t at, size_t count,
                                  bool whole) {
    const short infinity = v.in == ALLFOLD_F16 ? 0x7c00 : 0x7f80;
    const short nan = v.in == ALLFOLD_F16 ? 0x7e00 : 0x7fc0;
    i16s least = (i16s){} + INT16_MAX, greatest = ~least;
#pragma GCC unroll 4
    for (int i = 0; i < AF_RADIX; i++) {
        if (i >= s.sources)
            break;
        i16s key = order_key(
            (i16s)load_stored(v.in, v.accumulator, o->sources[i] + 2 * at, count, whole).low);
        least = lesser_i16(least, key);
        greatest = greater_i16(greatest, key);
    }
    bits any_nan = (bits)(greater_i16(greatest, ~least) > infinity);
    return (block){.low = blend(any_nan, (bits)((i16s){} + nan),
                                (bits)order_key(v.op == ALLFOLD_MIN ? least : greatest))};
}

AF_INLINE void store_each(variant v, const operands *o, int first, int end, size_t offset,
                          block stored, size_t count, bool whole) {
    if (first == 0 && end > 0)
        store(v.out, v.accumulator, o->first + offset, stored, count, whole);
    if (first <= 1 && end > 1)
        store(v.out, v.accumulator, o->second + offset, stored, count, whole);
    for (int i = first > 2 ? first : 2; i < end; i++)
        store(v.out, v.accumulator, (char *)o->destinations[i] + offset, stored, count, whole);
}

AF_INLINE void fold_block(variant v, shape s, const operands *o, size_t at, size_t count,
                          bool whole) {
    const size_t offset = at * af_types[v.out].size;
    if (v.in == v.out && v.in != v.accumulator && (v.op == ALLFOLD_MIN || v.op == ALLFOLD_MAX) &&
        !s.residual) {
        store_each(v, o, 0, s.destinations, offset, extreme_of_halves(v, s, o, at, count, whole),
                   count, whole);
        return;
    }
    block result = fold_sources(v, s, o, at, count, whole);
    if (s.residual) {
        block addend = load(v.out, v.accumulator, o->residual + offset, count, whole);
        if (s.raw) {
            block raw = narrow(v.out, v.accumulator, result);
            store_each(v, o, 0, s.raw, offset, raw, count, whole);
            result = widen(v.out, v.accumulator, raw);
        } else if (v.in != v.out || s.sources > 1 || s.scaled) {
            result = round_to(v.out, v.accumulator, result, v.in == v.out);
        }
        result = combine(v.accumulator, ALLFOLD_SUM, result, addend);
    }
    store_each(v, o, s.residual ? s.raw : 0, s.destinations, offset,
               narrow(v.out, v.accumulator, result), count, whole);
}

/* Destinations often lie in a peer's cache, so they are claimed for writing well ahead. Returns the
 * number of elements that whole blocks cover. */
AF_INLINE size_t fold_blocks(variant v, shape s, const operands *o, size_t count) {
    const size_t ahead = 2048, length = block_length(v.accumulator), size = af_types[v.out].size;
    const bool second_is_read = o->second == o->sources[0] || o->second == o->sources[1];
    size_t at = 0;
    for (; at + length <= count; at += length) {
        if ((at + length) * size + ahead <= count * size) {
            claim(o->first + at * size + ahead, length * size);
            if (s.destinations > 1 && !second_is_read)
                claim(o->second + at * size + ahead, length * size);
        }
        fold_block(v, s, o, at, length, true);
    }
    return at;
}

AF_INLINE size_t fold_blocks_by_shape(variant v, shape s, const operands *o, size_t count) {
    if (s.sources == 2 && s.destinations == 2 && !s.scaled && !s.residual)
        return fold_blocks(v, (shape){2, 2, .residual = false}, o, count);
    return fold_blocks(v, s, o, count);
}

AF_INLINE size_t fold_float_sum_blocks(variant v, shape s, const operands *o, size_t count) {
    const bool pair = s.sources == 2 && s.destinations == 2 && !s.scaled;
    if (pair && !s.residual)
        return fold_blocks(v, (shape){2, 2, .residual = false}, o, count);
    if (s.sources == 2 && s.destinations == 2 && s.scaled && !s.residual)
        return fold_blocks(v, (shape){2, 2, .scaled = true}, o, count);
    if (s.sources == 2 && s.destinations == 1 && !s.scaled && !s.residual)
        return fold_blocks(v, (shape){2, 1, .residual = false}, o, count);
    if (v.in == v.out && s.residual && !s.scaled) {
        if (pair && s.raw == 0)
            return fold_blocks(v, (shape){2, 2, 0, .residual = true}, o, count);
        if (pair && s.raw == 1)
            return fold_blocks(v, (shape){2, 2, 1, .residual = true}, o, count);
        if (s.sources == 2 && s.destinations == 1 && s.raw == 0)
            return fold_blocks(v, (shape){2, 1, 0, .residual = true}, o, count);
        if (s.sources == 1 && s.destinations == 1 && s.raw == 0)
            return fold_blocks(v, (shape){1, 1, 0, .residual = true}, o, count);
    }
    return fold_blocks(v, s, o, count);
}

AF_INLINE shape get_shape(variant v, const af_pass *pass) {
    const bool is_float = af_types[v.in].class == AF_FLOAT;
    return (shape){pass->source_count, pass->destination_count, pass->raw_count,
                   is_float && pass->residual,
                   is_float && v.op == ALLFOLD_SUM && pass->divisor > 1};
}

AF_INLINE operands get_operands(variant v, shape s, const af_pass *pass) {
    const int last = pass->source_count - 1;
    operands o = {
        .sources = {pass->sources[0], pass->sources[last > 0], pass->sources[last > 1 ? 2 : 0],
                    pass->sources[last]},
        .residual = pass->residual,
        .first = pass->destinations[0],
        .second = pass->destinations[pass->destination_count > 1],
        .destinations = pass->destinations,
    };
    if (s.scaled) { /* the reciprocal of a power of two is exact, and so gives the same bits */
        o.by_reciprocal = (pass->divisor & (pass->divisor - 1)) == 0;
        double divisor = (double)pass->divisor;
        o.scale = splat(v.accumulator, o.by_reciprocal ? 1 / divisor : divisor);
    }
    return o;
}
