/* AVX-512 (F, BW, DQ and VL). kernels.c lists what such a header supplies. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 64
#define HAS_MASKED_ACCESS
#define HAS_LOAD_F16
#include "fold/kernel/vector.h"

AF_INLINE __mmask64 first_bytes(size_t bytes) {
    return bytes < VECTOR_BYTES ? ((__mmask64)1 << bytes) - 1 : ~(__mmask64)0;
}

AF_INLINE bits load_some(const char *from, size_t bytes) {
    return (bits)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

AF_INLINE void store_some(char *to, bits value, size_t bytes) {
    _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)value);
}

AF_INLINE __m256i lower(bits value) {
    return _mm512_castsi512_si256((__m512i)value);
}

AF_INLINE __m256i upper(bits value) {
    return _mm512_extracti64x4_epi64((__m512i)value, 1);
}

AF_INLINE bits joined(__m256i low, __m256i high) {
    return (bits)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

static const u32s lane_numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

AF_INLINE block widen_f16(bits value) {
    return (block){(bits)_mm512_cvtph_ps(lower(value)), (bits)_mm512_cvtph_ps(upper(value))};
}

AF_INLINE block load_f16(const char *from) {
    return (block){(bits)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)),
                   (bits)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from + 32)))};
}

AF_INLINE bits narrow_f16(block value) {
    return joined(_mm512_cvtps_ph((__m512)value.low, _MM_FROUND_TO_NEAREST_INT),
                  _mm512_cvtps_ph((__m512)value.high, _MM_FROUND_TO_NEAREST_INT));
}

AF_INLINE bits to_upper_halves(bits value, u32s words) {
    return (bits)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(words << 16), (__m512i)value);
}

AF_INLINE block widen_bf16(bits value) {
    return (block){to_upper_halves(value, lane_numbers), to_upper_halves(value, lane_numbers + 16)};
}

/* As round_to_upper_half, in one instruction less. */
AF_INLINE __m512i rounded(bits value) {
    __m512i almost_half = (__m512i)(value + 0x7fff);
    __mmask16 odd = _mm512_test_epi32_mask((__m512i)value, _mm512_set1_epi32(0x10000));
    return _mm512_mask_add_epi32(almost_half, odd, almost_half, _mm512_set1_epi32(1));
}

/* The CPU's own conversion flushes denormals, so it is of no use. */
AF_INLINE bits narrow_bf16(block value) {
    u32s odd_words = (lane_numbers * 4 + 1) | (lane_numbers * 4 + 3) << 16;
    return (bits)_mm512_permutex2var_epi16(rounded(value.low), (__m512i)odd_words,
                                           rounded(value.high));
}

AF_INLINE block widen_f32(bits value) {
    return (block){(bits)_mm512_cvtps_pd((__m256)lower(value)),
                   (bits)_mm512_cvtps_pd((__m256)upper(value))};
}

AF_INLINE bits narrow_f32(block value) {
    return joined((__m256i)_mm512_cvtpd_ps((__m512d)value.low),
                  (__m256i)_mm512_cvtpd_ps((__m512d)value.high));
}

/* A nibble for each class of value: 0 takes the first operand, for the two kinds of NaN, and 1 the
 * value itself. */
enum { KEEP_ALL_BUT_NAN = 0x11111100 };

AF_INLINE f32s replace_nan_f32(f32s value, f32s nan) {
    return _mm512_fixupimm_ps(nan, value, _mm512_set1_epi32(KEEP_ALL_BUT_NAN), 0);
}

AF_INLINE f64s replace_nan_f64(f64s value, f64s nan) {
    return _mm512_fixupimm_pd(nan, value, _mm512_set1_epi64(KEEP_ALL_BUT_NAN), 0);
}

AF_INLINE f32s lesser_f32(f32s a, f32s b) {
    return _mm512_min_ps(a, b);
}

AF_INLINE f64s lesser_f64(f64s a, f64s b) {
    return _mm512_min_pd(a, b);
}

AF_INLINE i16s lesser_i16(i16s a, i16s b) {
    return (i16s)_mm512_min_epi16((__m512i)a, (__m512i)b);
}

AF_INLINE i16s greater_i16(i16s a, i16s b) {
    return (i16s)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

AF_INLINE f32s add_neighbours_f32(f32s a, f32s b) {
    return _mm512_permutex2var_ps(a, (__m512i)(lane_numbers * 2), b) +
           _mm512_permutex2var_ps(a, (__m512i)(lane_numbers * 2 + 1), b);
}

AF_INLINE f64s add_neighbours_f64(f64s a, f64s b) {
    const u64s even = {0, 2, 4, 6, 8, 10, 12, 14};
    return _mm512_permutex2var_pd(a, (__m512i)even, b) +
           _mm512_permutex2var_pd(a, (__m512i)(even + 1), b);
}

AF_INLINE void store_past_cache(char *to, bits value) {
    _mm512_stream_si512((__m512i *)to, (__m512i)value);
}

AF_INLINE void finish_stores(void) {
    _mm_sfence();
}
