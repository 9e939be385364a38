// Turns a square of a vector's side about its diagonal, as from channels of pixels to pixels of
// channels.
#pragma once

#include "core/convert.h"
#include "core/lanes.h"

namespace compat {

// One of the log2(side) steps that turn a square.
template <class T>
INLINE void interleave_halves(Vec<T> (&square)[kLanes<T>]) {
  constexpr int kSide = kLanes<T>;
  Vec<T> mixed[kSide];
  UNROLL for (int i = 0; i < kSide / 2; ++i) {
    mixed[2 * i] = interleave<T, 0>(square[i], square[i + kSide / 2]);
    mixed[2 * i + 1] = interleave<T, 1>(square[i], square[i + kSide / 2]);
  }
  UNROLL for (int i = 0; i < kSide; ++i) square[i] = mixed[i];
}

// A whole square never leaves the registers.
template <class T>
NOT_INLINED void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  Vec<T> square[kSide];
  UNROLL for (int i = 0; i < kSide; ++i) square[i] = load(from + i * from_stride);
  UNROLL for (int round = 1; round < kSide; round *= 2) interleave_halves<T>(square);
  UNROLL for (int i = 0; i < kSide; ++i) store(to + i * to_stride, square[i]);
}

// Reads `rows` rows of `columns` values, and takes the rest of the square for zeros. It writes the
// first `new_rows` rows of the turned square, and `new_columns` values of each.
template <class T>
NOT_INLINED void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                           int64_t to_stride, int64_t new_rows, int64_t new_columns) {
  constexpr int64_t kSide = kLanes<T>;
  if (std::min({rows, columns, new_rows, new_columns}) >= kSide)
    return transpose(from, from_stride, to, to_stride);
  alignas(64) T square[kSide * kSide];
  ROLLED for (int i = 0; i < kSide; ++i)
    store(square + i * kSide, i < rows ? load_wide(from + i * from_stride, columns) : Vec<T>{});
  transpose(square, kSide, square, kSide);
  new_rows = std::min(kSide, new_rows);
  ROLLED for (int i = 0; i < new_rows; ++i)
    store_rounded(to + i * to_stride, load(square + i * kSide), new_columns);
}

}  // namespace compat
