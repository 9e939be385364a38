// Turns a square of a vector's side about its diagonal, as from channels of pixels to pixels of
// channels.
#pragma once

#include "core/convert.h"
#include "core/lanes.h"

namespace compat {

// Reads `rows` rows of `columns` values, and takes the rest of the square for zeros. It writes the
// first `new_rows` rows of the turned square, and `new_columns` values of each.
template <class T>
NOT_INLINED void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                           int64_t to_stride, int64_t new_rows, int64_t new_columns) {
  constexpr int kSide = kLanes<T>;
  Vec<T> square[kSide];
  ROLLED for (int i = 0; i < kSide; ++i)
    square[i] = i < rows ? load_wide(from + i * from_stride, columns) : Vec<T>{};
  ROLLED for (int round = 1; round < kSide; round *= 2) {
    Vec<T> mixed[kSide];
    UNROLL for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = interleave<T, 0>(square[i], square[i + kSide / 2]);
      mixed[2 * i + 1] = interleave<T, 1>(square[i], square[i + kSide / 2]);
    }
    UNROLL for (int i = 0; i < kSide; ++i) square[i] = mixed[i];
  }
  new_rows = std::min<int64_t>(kSide, new_rows);
  ROLLED for (int i = 0; i < new_rows; ++i)
    store_rounded(to + i * to_stride, square[i], new_columns);
}

}  // namespace compat
