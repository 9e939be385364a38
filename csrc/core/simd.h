// Vectors as wide as this build's instruction set.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstring>
#include <type_traits>
#include <utility>

#include "core/tensor.h"

#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define NOT_INLINED __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")

namespace compat {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorOf<T, Lanes>::type;

template <class T>
INLINE Vec<T> load(const T* address) {
  Vec<T> value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
INLINE void store(T* address, Vec<T> value) {
  std::memcpy(address, &value, sizeof value);
}

template <class T>
INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// Safe at any address.
template <class T>
INLINE void prefetch(const T* address, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(address + i);
}

// a * b + c. The compiler may fuse one copy of a loop and not another, so this does it by name.
#if defined(__AVX512F__)
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}
#elif defined(__AVX2__)
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}
#elif defined(__aarch64__)
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return vfmaq_f32(c, a, b); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return vfmaq_f64(c, a, b); }
#else
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return a * b + c; }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return a * b + c; }
#endif

template <int Value>
using Constant = std::integral_constant<int, Value>;

// Calls `body` with `value`, from 1 to Most, as a compile-time constant.
template <int Most, class Body>
INLINE void with_constant(int64_t value, Body&& body) {
  if constexpr (Most > 1) {
    if (value < Most) return with_constant<Most - 1>(value, body);
  }
  body(Constant<Most>{});
}

// A matrix product's block of sums that stays in registers is `block_rows(v)` rows of v vectors.
inline constexpr int kBlockVectors = kRegisters / 8;
constexpr int block_rows(int vectors) {
  // Arm holds each row's broadcast value in a register of its own.
  const bool is_arm = kRegisters == 32 && kVectorBytes == 16;
  const int fit = is_arm ? (kRegisters - vectors) / (vectors + 1) : kRegisters * 3 / 4 / vectors;
  return fit < 8 ? fit : 8;
}

}  // namespace compat
