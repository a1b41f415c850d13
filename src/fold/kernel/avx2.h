/* AVX2 with F16C. kernels.c lists what such a header supplies. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define HAS_LOAD_F16
#include "fold/kernel/vector.h"

AF_INLINE __m128i lower(bits value) {
    return _mm256_castsi256_si128((__m256i)value);
}

AF_INLINE __m128i upper(bits value) {
    return _mm256_extracti128_si256((__m256i)value, 1);
}

/* AVX2 shuffles within 128-bit halves. Exchanging the middle quarters puts things in order. */
AF_INLINE __m256i swap_middle(__m256i value) {
    return _mm256_permute4x64_epi64(value, _MM_SHUFFLE(3, 1, 2, 0));
}

AF_INLINE block widen_f16(bits value) {
    return (block){(bits)_mm256_cvtph_ps(lower(value)), (bits)_mm256_cvtph_ps(upper(value))};
}

AF_INLINE block load_f16(const char *from) {
    return (block){(bits)_mm256_cvtph_ps(_mm_loadu_si128((const void *)from)),
                   (bits)_mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 16)))};
}

AF_INLINE bits narrow_f16(block value) {
    return (bits)_mm256_set_m128i(_mm256_cvtps_ph((__m256)value.high, _MM_FROUND_TO_NEAREST_INT),
                                  _mm256_cvtps_ph((__m256)value.low, _MM_FROUND_TO_NEAREST_INT));
}

AF_INLINE block widen_bf16(bits value) {
    __m256i words = swap_middle((__m256i)value), zero = _mm256_setzero_si256();
    return (block){(bits)_mm256_unpacklo_epi16(zero, words),
                   (bits)_mm256_unpackhi_epi16(zero, words)};
}

AF_INLINE bits narrow_bf16(block value) {
    return (bits)swap_middle(_mm256_packus_epi32((__m256i)(round_to_upper_half(value.low) >> 16),
                                                 (__m256i)(round_to_upper_half(value.high) >> 16)));
}

AF_INLINE block widen_f32(bits value) {
    return (block){(bits)_mm256_cvtps_pd((__m128)lower(value)),
                   (bits)_mm256_cvtps_pd((__m128)upper(value))};
}

AF_INLINE bits narrow_f32(block value) {
    return (bits)_mm256_set_m128(_mm256_cvtpd_ps((__m256d)value.high),
                                 _mm256_cvtpd_ps((__m256d)value.low));
}

AF_INLINE f32s replace_nan_f32(f32s value, f32s nan) {
    return _mm256_blendv_ps(value, nan, _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
}

AF_INLINE f64s replace_nan_f64(f64s value, f64s nan) {
    return _mm256_blendv_pd(value, nan, _mm256_cmp_pd(value, value, _CMP_UNORD_Q));
}

AF_INLINE f32s lesser_f32(f32s a, f32s b) {
    return _mm256_min_ps(a, b);
}

AF_INLINE f64s lesser_f64(f64s a, f64s b) {
    return _mm256_min_pd(a, b);
}

AF_INLINE i16s lesser_i16(i16s a, i16s b) {
    return (i16s)_mm256_min_epi16((__m256i)a, (__m256i)b);
}

AF_INLINE i16s greater_i16(i16s a, i16s b) {
    return (i16s)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

AF_INLINE f32s add_neighbours_f32(f32s a, f32s b) {
    return (f32s)swap_middle((__m256i)(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0)) +
                                       _mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1))));
}

AF_INLINE f64s add_neighbours_f64(f64s a, f64s b) {
    return (f64s)swap_middle((__m256i)(_mm256_unpacklo_pd(a, b) + _mm256_unpackhi_pd(a, b)));
}

AF_INLINE void store_past_cache(char *to, bits value) {
    _mm256_stream_si256((__m256i *)to, (__m256i)value);
}

AF_INLINE void finish_stores(void) {
    _mm_sfence();
}
