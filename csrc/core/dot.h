// The dot-product instructions for bfloat16, which add two products to each float32 lane.
#pragma once

#include "core/convert.h"

namespace compat {

// Two bfloat16 values in one lane, the first in its low half.
using Twins = uint32_t;

// A matrix product whose lanes hold T adds up kTerms<T> products at a time, in Sum<T>.
template <class T>
inline constexpr int kTerms = std::is_same_v<T, Twins> ? 2 : 1;
template <class T>
using Sum = std::conditional_t<kTerms<T> == 2, float, T>;

// Whether `fma` below can run here. Whether it pays is for the caller to say.
bool can_multiply_twins();

// The instructions are written out, so that the rest of the build runs on CPUs without them.
INLINE Vec<float> fma(Vec<Twins> a, Vec<Twins> b, Vec<float> sum) {
#if defined(__AVX512F__)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__)
  asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
#else
  // What x86 computes, so that a CPU without the instruction can test everything around it.
  sum = fma(Vec<float>(a & 0xffff0000), Vec<float>(b & 0xffff0000), sum);
  sum = fma(Vec<float>(a << 16), Vec<float>(b << 16), sum);
#endif
  return sum;
}

// Both must hold bfloat16 values.
INLINE Vec<Twins> twins_of(Vec<float> first, Vec<float> second) {
  return Vec<Twins>(first) >> 16 | (Vec<Twins>(second) & 0xffff0000);
}

// One lane's worth of values that lie `stride` apart.
template <class T>
INLINE T read_terms(const Sum<T>* address, int64_t stride) {
  if constexpr (kTerms<T> == 2) {
    uint32_t first, second;
    std::memcpy(&first, address, sizeof first);
    std::memcpy(&second, address + stride, sizeof second);
    return first >> 16 | (second & 0xffff0000);
  } else {
    return *address;
  }
}

// Rows of `columns` values, as rows of half as many twins.
inline const Twins* as_twins(const BFloat16* values, int64_t columns) {
  require(can_multiply_twins(), "this CPU has no dot product for bfloat16");
  require(columns % 2 == 0 && reinterpret_cast<uintptr_t>(values) % sizeof(Twins) == 0,
          "bfloat16 rows must hold whole, aligned twins");
  return reinterpret_cast<const Twins*>(values);
}

}  // namespace compat
