/* Blocks in memory and the contract's arithmetic on them. Types and operators are constants at
 * every use, so each switch compiles to one of its cases. */
#pragma once

#include AF_ISA_HEADER

#include "fold/types.h"

/* The elements in a block. */
AF_INLINE size_t block_length(allfold_type accumulator) {
    return sizeof(block) / af_types[accumulator].size;
}

/* Loads `count` elements as they are stored, and zeros for the rest of a block. */
AF_INLINE block load_stored(allfold_type type, allfold_type accumulator, const char *from,
                            size_t count, bool whole) {
    size_t bytes = count * af_types[type].size;
    block value = {{}, {}};
    if (whole) {
        memcpy(&value.low, from, VECTOR_BYTES);
        if (type == accumulator)
            memcpy(&value.high, from + VECTOR_BYTES, VECTOR_BYTES);
        return value;
    }
    value.low = load_some(from, af_min(bytes, VECTOR_BYTES));
    if (type == accumulator && bytes > VECTOR_BYTES)
        value.high = load_some(from + VECTOR_BYTES, bytes - VECTOR_BYTES);
    return value;
}

AF_INLINE void store(allfold_type type, allfold_type accumulator, char *to, block stored,
                     size_t count, bool whole) {
    size_t bytes = count * af_types[type].size;
    if (whole) {
        memcpy(to, &stored.low, VECTOR_BYTES);
        if (type == accumulator)
            memcpy(to + VECTOR_BYTES, &stored.high, VECTOR_BYTES);
        return;
    }
    store_some(to, stored.low, af_min(bytes, VECTOR_BYTES));
    if (type == accumulator && bytes > VECTOR_BYTES)
        store_some(to + VECTOR_BYTES, stored.high, bytes - VECTOR_BYTES);
}

/* From the stored form to the accumulator's. True becomes all ones. */
AF_INLINE block widen(allfold_type type, allfold_type accumulator, block stored) {
    if (type == ALLFOLD_BOOL)
        return (block){(bits)((u8s)stored.low != 0), (bits)((u8s)stored.high != 0)};
    if (type == accumulator)
        return stored;
    if (type == ALLFOLD_F32)
        return widen_f32(stored.low);
    return type == ALLFOLD_F16 ? widen_f16(stored.low) : widen_bf16(stored.low);
}

AF_INLINE block load(allfold_type type, allfold_type accumulator, const char *from, size_t count,
                     bool whole) {
#ifdef HAS_LOAD_F16
    if (type == ALLFOLD_F16 && whole)
        return load_f16(from);
#endif
    return widen(type, accumulator, load_stored(type, accumulator, from, count, whole));
}

AF_INLINE bits canonical(allfold_type accumulator, bits value) {
    switch (accumulator) {
    case ALLFOLD_F64:
        return (bits)replace_nan_f64((f64s)value, (f64s)((u64s){} + 0x7ff8000000000000));
    case ALLFOLD_F32:
        return (bits)replace_nan_f32((f32s)value, (f32s)((u32s){} + 0x7fc00000));
    case ALLFOLD_BOOL:
        return value & 0x01010101;
    default:
        return value;
    }
}

/* From the accumulator's form to the stored one. Every narrowing keeps a canonical NaN so. */
AF_INLINE block narrow(allfold_type type, allfold_type accumulator, block value) {
    value = (block){canonical(accumulator, value.low), canonical(accumulator, value.high)};
    if (type == accumulator)
        return value;
    if (type == ALLFOLD_F32)
        return (block){.low = narrow_f32(value)};
    return (block){.low = type == ALLFOLD_F16 ? narrow_f16(value) : narrow_bf16(value)};
}

/* Rounds to `type`, and stays in the accumulator's form. `from_type`: any NaN came from values of
 * that type or was made here, so that it has no low bits for bf16's rounding to carry out of. */
AF_INLINE block round_to(allfold_type type, allfold_type accumulator, block value, bool from_type) {
    if (type == accumulator)
        return value;
    if (type != ALLFOLD_BF16 || !from_type)
        return widen(type, accumulator, narrow(type, accumulator, value));
    return (block){round_to_upper_half(value.low) & 0xffff0000,
                   round_to_upper_half(value.high) & 0xffff0000};
}

/* Fetches cache lines for writing. */
AF_INLINE void claim(const char *start, size_t bytes) {
    for (size_t line = 0; line < bytes; line += AF_LINE)
        __builtin_prefetch(start + line, 1);
}

/* lesser(a, b) is b unless a < b. So if the two are unordered or equal, OR joins both: a NaN stays
 * a NaN, and -0 wins over +0. */
AF_INLINE bits float_min(allfold_type type, bits a, bits b) {
    if (type == ALLFOLD_F64)
        return (bits)lesser_f64((f64s)a, (f64s)b) | (bits)lesser_f64((f64s)b, (f64s)a);
    return (bits)lesser_f32((f32s)a, (f32s)b) | (bits)lesser_f32((f32s)b, (f32s)a);
}

AF_INLINE bits float_negate(allfold_type type, bits value) {
    return type == ALLFOLD_F64 ? (bits) - (f64s)value : (bits) - (f32s)value;
}

/* Sums and products of signed integers are computed unsigned, which wraps. */
#define BY_WIDTH(type, a, operator, b)                                                             \
    ((type) == ALLFOLD_F64      ? (bits)((f64s)(a) operator(f64s)(b))                              \
     : (type) == ALLFOLD_F32    ? (bits)((f32s)(a) operator(f32s)(b))                              \
     : af_types[type].size == 1 ? (bits)((u8s)(a) operator(u8s)(b))                                \
     : af_types[type].size == 2 ? (bits)((u16s)(a) operator(u16s)(b))                              \
     : af_types[type].size == 4 ? (bits)((u32s)(a) operator(u32s)(b))                              \
                                : (bits)((u64s)(a) operator(u64s)(b)))

AF_INLINE bits integer_less(allfold_type type, bits a, bits b) {
    switch (type) {
    case ALLFOLD_I8:
        return (bits)((i8s)a < (i8s)b);
    case ALLFOLD_I16:
        return (bits)((i16s)a < (i16s)b);
    case ALLFOLD_I32:
        return (bits)((i32s)a < (i32s)b);
    case ALLFOLD_I64:
        return (bits)((i64s)a < (i64s)b);
    default:
        return BY_WIDTH(type, a, <, b);
    }
}

AF_INLINE bits combine_vectors(allfold_type type, allfold_op op, bits a, bits b) {
    bool is_float = af_types[type].class == AF_FLOAT;
    switch (op) {
    case ALLFOLD_SUM:
        return BY_WIDTH(type, a, +, b);
    case ALLFOLD_PROD:
        return BY_WIDTH(type, a, *, b);
    case ALLFOLD_MIN:
        return is_float ? float_min(type, a, b) : blend(integer_less(type, a, b), a, b);
    case ALLFOLD_MAX:
        if (is_float)
            return float_negate(type,
                                float_min(type, float_negate(type, a), float_negate(type, b)));
        return blend(integer_less(type, a, b), b, a);
    case ALLFOLD_AND:
        return a & b;
    case ALLFOLD_OR:
        return a | b;
    default:
        return a ^ b;
    }
}

AF_INLINE block combine(allfold_type accumulator, allfold_op op, block a, block b) {
    return (block){combine_vectors(accumulator, op, a.low, b.low),
                   combine_vectors(accumulator, op, a.high, b.high)};
}

AF_INLINE block float_divide(allfold_type accumulator, block a, block b) {
    if (accumulator == ALLFOLD_F64)
        return (block){(bits)((f64s)a.low / (f64s)b.low), (bits)((f64s)a.high / (f64s)b.high)};
    return (block){(bits)((f32s)a.low / (f32s)b.low), (bits)((f32s)a.high / (f32s)b.high)};
}

/* `value` in every element. Subtracting +0 changes no value, not even -0. */
AF_INLINE block splat(allfold_type accumulator, double value) {
    bits all =
        accumulator == ALLFOLD_F64 ? (bits)(value - (f64s){}) : (bits)((float)value - (f32s){});
    return (block){all, all};
}
