/* Any x86-64: SSE2. kernels.c lists what such a header supplies. */
#pragma once

#include <emmintrin.h>

#define VECTOR_BYTES 16
#include "fold/kernel/vector.h"

AF_INLINE block widen_bf16(bits value) {
    __m128i zero = _mm_setzero_si128();
    return (block){(bits)_mm_unpacklo_epi16(zero, (__m128i)value),
                   (bits)_mm_unpackhi_epi16(zero, (__m128i)value)};
}

AF_INLINE bits upper_halves(bits low, bits high) {
    return (bits)_mm_packs_epi32((__m128i)((i32s)low >> 16), (__m128i)((i32s)high >> 16));
}

AF_INLINE bits narrow_bf16(block value) {
    return upper_halves(round_to_upper_half(value.low), round_to_upper_half(value.high));
}

/* The exponent biases of f32 and f16 differ by 112, and their fractions by 13 bits. A denormal f16
 * counts units of 2^-24, which is also the last place of the f32 0.5. */
AF_INLINE bits f16_from_upper_half(bits value) {
    bits magnitude = (value & 0x7fff0000) >> 3;
    bits normal = magnitude + (112 << 23);
    bits special = magnitude | 0x7f800000;
    bits denormal = (bits)((f32s)(magnitude >> 13 | 0x3f000000) - 0.5F);
    bits result = blend((bits)((i32s)magnitude >= 31 << 23), special, normal);
    return blend((bits)((i32s)magnitude < 1 << 23), denormal, result) | (value & 0x80000000);
}

AF_INLINE bits f16_to_upper_half(bits value) {
    bits magnitude = value & 0x7fffffff;
    bits normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    bits denormal = (bits)((f32s)magnitude + 0.5F) - 0x3f000000;
    bits special = 0x7c00 | ((bits)((i32s)magnitude > 0x7f800000) & 0x200);
    bits result = blend((bits)((i32s)magnitude >= (112 + 31) << 23), special, normal);
    result = blend((bits)((i32s)magnitude < (112 + 1) << 23), denormal, result);
    return result << 16 | (value & 0x80000000);
}

AF_INLINE block widen_f16(bits value) {
    block halves = widen_bf16(value);
    return (block){f16_from_upper_half(halves.low), f16_from_upper_half(halves.high)};
}

AF_INLINE bits narrow_f16(block value) {
    return upper_halves(f16_to_upper_half(value.low), f16_to_upper_half(value.high));
}

AF_INLINE block widen_f32(bits value) {
    return (block){(bits)_mm_cvtps_pd((__m128)value),
                   (bits)_mm_cvtps_pd(_mm_movehl_ps((__m128)value, (__m128)value))};
}

AF_INLINE bits narrow_f32(block value) {
    return (bits)_mm_movelh_ps(_mm_cvtpd_ps((__m128d)value.low), _mm_cvtpd_ps((__m128d)value.high));
}

AF_INLINE f32s replace_nan_f32(f32s value, f32s nan) {
    return (f32s)blend((bits)_mm_cmpunord_ps(value, value), (bits)nan, (bits)value);
}

AF_INLINE f64s replace_nan_f64(f64s value, f64s nan) {
    return (f64s)blend((bits)_mm_cmpunord_pd(value, value), (bits)nan, (bits)value);
}

AF_INLINE f32s lesser_f32(f32s a, f32s b) {
    return _mm_min_ps(a, b);
}

AF_INLINE f64s lesser_f64(f64s a, f64s b) {
    return _mm_min_pd(a, b);
}

AF_INLINE i16s lesser_i16(i16s a, i16s b) {
    return (i16s)_mm_min_epi16((__m128i)a, (__m128i)b);
}

AF_INLINE i16s greater_i16(i16s a, i16s b) {
    return (i16s)_mm_max_epi16((__m128i)a, (__m128i)b);
}

AF_INLINE f32s add_neighbours_f32(f32s a, f32s b) {
    return _mm_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0)) +
           _mm_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
}

AF_INLINE f64s add_neighbours_f64(f64s a, f64s b) {
    return _mm_unpacklo_pd(a, b) + _mm_unpackhi_pd(a, b);
}

AF_INLINE void store_past_cache(char *to, bits value) {
    _mm_stream_si128((__m128i *)to, (__m128i)value);
}

AF_INLINE void finish_stores(void) {
    _mm_sfence();
}
