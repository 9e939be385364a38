// Loads any float dtype into vectors of the working precision, and rounds them back.
#pragma once

#include <algorithm>

#include "core/simd.h"

namespace compat {

// The type that kernels compute in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

using FloatBits = Vec<uint32_t>;
using ShortBits = Vec<uint16_t, kLanes<float>>;

INLINE FloatBits load_short_bits(const void* address) {
#if defined(__AVX512F__)
  return FloatBits(_mm512_maskz_cvtepu16_epi32(-1, _mm256_loadu_si256((const __m256i*)address)));
#elif defined(__AVX2__)
  return FloatBits(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)address)));
#else
  ShortBits bits;
  std::memcpy(&bits, address, sizeof bits);
  return __builtin_convertvector(bits, FloatBits);
#endif
}

INLINE void store_short_bits(void* address, FloatBits bits) {
  const ShortBits narrow = __builtin_convertvector(bits, ShortBits);
  std::memcpy(address, &narrow, sizeof narrow);
}

INLINE Vec<float> load_wide(const float* address) { return load(address); }
INLINE Vec<double> load_wide(const double* address) { return load(address); }
INLINE void store_rounded(float* address, Vec<float> value) { store(address, value); }
INLINE void store_rounded(double* address, Vec<double> value) { store(address, value); }

INLINE Vec<float> load_wide(const BFloat16* address) {
  return Vec<float>(load_short_bits(address) << 16);
}

INLINE void store_rounded(BFloat16* address, Vec<float> value) {
  const FloatBits bits = FloatBits(value);
  const FloatBits nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  store_short_bits(address, value == value ? nearest_even : FloatBits{} + 0x7fc0);
}

INLINE Vec<float> load_wide(const Half* address) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256((const __m256i*)address));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)address));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&address->bits)));
#else
  const FloatBits bits = load_short_bits(address), shifted = (bits & 0x7fff) << 13;
  // The product moves the exponent's bias, and normalises a subnormal.
  const FloatBits finite = FloatBits(Vec<float>(shifted) * 0x1p112f);
  return Vec<float>((shifted >= 0x7c00 << 13 ? shifted | 0x7f800000 : finite) | (bits >> 15 << 31));
#endif
}

INLINE void store_rounded(Half* address, Vec<float> value) {
#if defined(__AVX512F__)
  _mm256_storeu_si256((__m256i*)address, _mm512_maskz_cvtps_ph(-1, value, 0));
#elif defined(__AVX2__)
  _mm_storeu_si128((__m128i*)address, _mm256_cvtps_ph(value, 0));
#elif defined(__aarch64__)
  vst1_u16(&address->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
#else
  const FloatBits size = FloatBits(value) & 0x7fffffff;
  // Adding one half leaves a subnormal's bits, rounded, at the bottom of the fraction.
  const FloatBits subnormal = FloatBits(Vec<float>(size) + 0.5f) - (126 << 23);
  const FloatBits normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const FloatBits special = size > 0x7f800000 ? FloatBits{} + 0x7e00 : FloatBits{} + 0x7c00;
  const FloatBits half = size >= 143 << 23 ? special : size < 113 << 23 ? subnormal : normal;
  store_short_bits(address, half | FloatBits(value) >> 31 << 15);
#endif
}

// Copies under a vector's worth of bytes into a vector of zeros, or out of a vector.
INLINE void copy_padded(void* vector, const void* part, int64_t bytes) {
#if defined(__AVX512F__)
  _mm512_storeu_si512(vector, _mm512_maskz_loadu_epi8((uint64_t(1) << bytes) - 1, part));
#else
  std::memset(vector, 0, kVectorBytes);
  if (bytes) std::memcpy(vector, part, bytes);
#endif
}

INLINE void copy_trimmed(void* part, const void* vector, int64_t bytes) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(part, (uint64_t(1) << bytes) - 1, _mm512_loadu_si512(vector));
#else
  if (bytes) std::memcpy(part, vector, bytes);
#endif
}

// Without masks, a part of a vector takes a call to memcpy, and inlining it only slows the build.
#if defined(__AVX512F__)
#define INLINE_IF_MASKED INLINE
#else
#define INLINE_IF_MASKED NOT_INLINED
#endif

template <class T>
INLINE_IF_MASKED Vec<Wide<T>> load_part(const T* address, int64_t count) {
  T padded[kLanes<T>];
  copy_padded(padded, address, std::max<int64_t>(count, 0) * sizeof(T));
  return load_wide(padded);
}

template <class T>
INLINE_IF_MASKED void store_part(T* address, Vec<Wide<T>> value, int64_t count) {
  T padded[kLanes<T>] = {};
  store_rounded(padded, value);
  copy_trimmed(address, padded, std::max<int64_t>(count, 0) * sizeof(T));
}

// Loads and stores at a row's end, of which `count` elements are left. Missing lanes load as zero.
template <class T>
INLINE Vec<Wide<T>> load_wide(const T* address, int64_t count) {
  if (__builtin_expect(count >= kLanes<Wide<T>>, 1)) return load_wide(address);
  return load_part(address, count);
}

template <class T>
INLINE void store_rounded(T* address, Vec<Wide<T>> value, int64_t count) {
  if (__builtin_expect(count >= kLanes<Wide<T>>, 1)) return store_rounded(address, value);
  store_part(address, value, count);
}

}  // namespace compat
