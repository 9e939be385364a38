// Moves and sums across a vector's lanes.
#pragma once

#include "core/simd.h"

namespace compat {

// The integer as wide as T, which a comparison of T's vectors gives.
template <class T>
using IntLike = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T, class Pick, size_t... Lane>
INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, Pick pick, std::index_sequence<Lane...>) {
  return __builtin_shuffle(a, b, Vec<IntLike<T>>{pick(int(Lane))...});
}

// Lane i of the result is element pick(i) of a followed by b.
template <class T, class Pick>
INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, Pick pick) {
  return shuffle<T>(a, b, pick, std::make_index_sequence<kLanes<T>>{});
}

// The even (0) or odd (1) elements of a followed by b.
template <class T, int Parity>
INLINE Vec<T> deinterleave(Vec<T> a, Vec<T> b) {
  return shuffle<T>(a, b, [](int i) { return 2 * i + Parity; });
}

// The first (0) or second (1) half of a0, b0, a1, b1, ...
template <class T, int Part>
INLINE Vec<T> interleave(Vec<T> a, Vec<T> b) {
  return shuffle<T>(a, b, [](int i) { return i / 2 + i % 2 * kLanes<T> + Part * kLanes<T> / 2; });
}

// `value` in the first `count` lanes, and zero in the rest.
template <class T>
INLINE Vec<T> first_lanes(Vec<T> value, int64_t count) {
  if (count >= kLanes<T>) return value;
  Vec<IntLike<T>> lanes;
  for (int i = 0; i < kLanes<T>; ++i) lanes[i] = i;
  return lanes < IntLike<T>(count) ? value : Vec<T>{};
}

template <class T, int Step = kLanes<T> / 2>
INLINE T max_lanes(Vec<T> value) {
  if constexpr (Step == 0) {
    return value[0];
  } else {
    const Vec<T> other = shuffle<T>(value, value, [](int i) { return i ^ Step; });
    return max_lanes<T, Step / 2>(value > other ? value : other);
  }
}

template <class T, int Step = kLanes<T> / 2>
INLINE T sum_lanes(Vec<T> value) {
  if constexpr (Step == 0) {
    return value[0];
  } else {
    return sum_lanes<T, Step / 2>(value + shuffle<T>(value, value, [](int i) { return i ^ Step; }));
  }
}

// Lane i of the result is the sum of the lanes of `vector(i)`.
template <class T, int Count = kLanes<T>, class Source>
INLINE Vec<T> sum_each(Source&& vector, int first = 0) {
  if constexpr (Count == 1) {
    return vector(first);
  } else {
    const Vec<T> a = sum_each<T, Count / 2>(vector, first);
    const Vec<T> b = sum_each<T, Count / 2>(vector, first + Count / 2);
    return deinterleave<T, 0>(a, b) + deinterleave<T, 1>(a, b);
  }
}

}  // namespace compat
