/* Any AArch64: NEON. kernels.c lists what such a header supplies. */
#pragma once

#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "fold/kernel/vector.h"

AF_INLINE block widen_f16(bits value) {
    float16x8_t halves = (float16x8_t)value;
    return (block){(bits)vcvt_f32_f16(vget_low_f16(halves)), (bits)vcvt_high_f32_f16(halves)};
}

AF_INLINE bits narrow_f16(block value) {
    return (bits)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)value.low), (float32x4_t)value.high);
}

AF_INLINE block widen_bf16(bits value) {
    uint16x8_t halves = (uint16x8_t)value;
    return (block){(bits)vshll_n_u16(vget_low_u16(halves), 16), (bits)vshll_high_n_u16(halves, 16)};
}

AF_INLINE bits narrow_bf16(block value) {
    return (bits)vuzp2q_u16((uint16x8_t)round_to_upper_half(value.low),
                            (uint16x8_t)round_to_upper_half(value.high));
}

AF_INLINE block widen_f32(bits value) {
    float32x4_t floats = (float32x4_t)value;
    return (block){(bits)vcvt_f64_f32(vget_low_f32(floats)), (bits)vcvt_high_f64_f32(floats)};
}

AF_INLINE bits narrow_f32(block value) {
    return (bits)vcvt_high_f32_f64(vcvt_f32_f64((float64x2_t)value.low), (float64x2_t)value.high);
}

AF_INLINE f32s replace_nan_f32(f32s value, f32s nan) {
    return vbslq_f32(vceqq_f32(value, value), value, nan);
}

AF_INLINE f64s replace_nan_f64(f64s value, f64s nan) {
    return vbslq_f64(vceqq_f64(value, value), value, nan);
}

AF_INLINE f32s lesser_f32(f32s a, f32s b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

AF_INLINE f64s lesser_f64(f64s a, f64s b) {
    return vbslq_f64(vcltq_f64(a, b), a, b);
}

AF_INLINE i16s lesser_i16(i16s a, i16s b) {
    return vminq_s16(a, b);
}

AF_INLINE i16s greater_i16(i16s a, i16s b) {
    return vmaxq_s16(a, b);
}

AF_INLINE f32s add_neighbours_f32(f32s a, f32s b) {
    return vpaddq_f32(a, b);
}

AF_INLINE f64s add_neighbours_f64(f64s a, f64s b) {
    return vpaddq_f64(a, b);
}

AF_INLINE void store_past_cache(char *to, bits value) {
    memcpy(to, &value, sizeof value); /* these cores find whole-line writes by themselves */
}

AF_INLINE void finish_stores(void) {}
