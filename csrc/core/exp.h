// The exponential of a vector.
#pragma once

#include <array>

#include "core/lanes.h"

namespace compat {

template <class T, int Degree>
constexpr std::array<T, Degree + 1> inverse_factorials() {
  std::array<T, Degree + 1> terms{};
  double term = 1;
  for (int i = 0; i <= Degree; term /= ++i) terms[i] = term;
  return terms;
}

// exp(x) for x <= 0, within 2 epsilons. It is 0 where it would be subnormal, and NaN for NaN.
template <class T>
INLINE Vec<T> exp_of_negative(Vec<T> x) {
  constexpr bool kDouble = sizeof(T) == 8;
  constexpr int kDegree = kDouble ? 12 : 6, kFraction = kDouble ? 52 : 23;
  constexpr auto kTerms = inverse_factorials<T, kDegree>();
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr T kShift = kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;
  constexpr T kLn2High = kDouble ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr T kLn2Low = kDouble ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;
  const Vec<T> shifted = fma(x, splat<T>(1.4426950408889634), splat(kShift));
  const Vec<T> n = shifted - kShift;
  const Vec<T> rest = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  Vec<T> sum = splat(kTerms[kDegree]);
  UNROLL
  for (int i = kDegree - 1; i >= 0; --i) sum = fma(sum, rest, splat(kTerms[i]));
  const Vec<T> power = Vec<T>(Vec<std::make_unsigned_t<IntLike<T>>>(shifted) << kFraction);
  return x < T(kDouble ? -708 : -87) ? Vec<T>{} : sum * power;
}

}  // namespace compat
