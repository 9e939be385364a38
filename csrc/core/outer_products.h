// Sums of the outer products of pairs of rows, which is what a weight's gradient is.
#pragma once

#include "core/dot.h"
#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// Lines that stay in the first-level cache while every block of sums passes over them.
constexpr int64_t kBatch = 64;

// One side's rows for a batch of pairs. A line is a row of whole vectors, or two rows as twins.
template <class T>
class Lines {
 public:
  // It takes at most `most` of the matrix's columns, from `first` on.
  Lines(const Tensor& matrix, int64_t rows, int64_t first = 0, int64_t most = INT64_MAX)
      : columns(std::min(most, matrix.sizes(2)[1] - first)),
        width(ceil_div(columns, kLanes<T>) * kLanes<T>),
        first_(first),
        stride_(matrix.shape[1]),
        element_bytes_(kDTypeBytes[int(matrix.dtype)]),
        bytes_(static_cast<const char*>(matrix.address)),
        rows_(reader<Sum<T>>(matrix, {rows, stride_})),
        in_place_(kTerms<T> == 1 && matrix.dtype == kDType<Sum<T>> && columns == width
                      ? static_cast<const T*>(matrix.address)
                      : nullptr),
        copies_(kBatch, pitch()) {}

  template <class RowOf>
  INLINE void gather(int64_t first, int64_t last, RowOf row_of) {
    if (in_place_) {
      for (int64_t pair = first; pair < last; ++pair)
        lines[pair - first] = in_place_ + start_of(row_of(pair));
      return;
    }
    for (int64_t pair = first, next = 0; pair < last; pair += kTerms<T>, ++next) {
      T* line = &copies_[next * pitch()];
      lines[next] = line;
      const bool has_twin = kTerms<T> == 2 && pair + 1 < last;
      const int64_t row = start_of(row_of(pair)), twin = start_of(row_of(pair + has_twin));
      for_vectors<Sum<T>>(0, columns, [&, rows = rows_](int64_t c, int64_t left) INLINED {
        if constexpr (kTerms<T> == 2) {
          const Vec<float> second = has_twin ? rows.load(twin + c, left) : Vec<float>{};
          store(line + c, twins_of(rows.load(row + c, left), second));
        } else {
          store(line + c, rows.load(row + c, left));
        }
      });
    }
  }

  INLINE void fetch(int64_t row) const {
    prefetch(bytes_ + start_of(row) * element_bytes_, columns * element_bytes_);
  }

  const int64_t columns, width;
  const T* lines[kBatch];

 private:
  INLINE int64_t start_of(int64_t row) const { return row * stride_ + first_; }

  // An odd number of cache lines spreads the copies over all of the cache's sets.
  int64_t pitch() const { return (ceil_div(width * sizeof(T), 64) | 1) * 64 / sizeof(T); }

  const int64_t first_, stride_, element_bytes_;
  const char* bytes_;
  Reader<Sum<T>> rows_;
  const T* in_place_;
  Buffer<T> copies_;
};

// sums[top + r][left...] += grad line[top + r] * feature line[left...], over `count` lines.
template <class T, int Rows, int Vectors>
INLINE void add_outer_products(const Lines<T>& grads, const Lines<T>& features, int64_t count,
                               int64_t top, int64_t left, Sum<T>* sums) {
  Vec<Sum<T>> block[Rows][Vectors] = {};
  for (int64_t i = 0; i < count; ++i) {
    const T *grad_line = grads.lines[i] + top, *feature_line = features.lines[i] + left;
    // Otherwise GCC keeps each load's offset in a register of its own, and runs out of them.
    asm("" : "+r"(grad_line), "+r"(feature_line));
    Vec<T> values[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) values[v] = load(feature_line + v * kLanes<T>);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> grad = splat(grad_line[r]);
      UNROLL for (int v = 0; v < Vectors; ++v) block[r][v] = fma(grad, values[v], block[r][v]);
    }
  }
  const int64_t width = features.width;
  UNROLL for (int r = 0; r < Rows; ++r) {
    Sum<T>* line = sums + (top + r) * width + left;
    UNROLL for (int v = 0; v < Vectors; ++v)
      store(line + v * kLanes<T>, load(line + v * kLanes<T>) + block[r][v]);
  }
}

template <class T, int Vectors, class Between>
NOT_INLINED void add_panel(const Lines<T>& grads, const Lines<T>& features, int64_t count,
                           int64_t left, Sum<T>* sums, Between& between_blocks) {
  constexpr int kRows = block_rows(Vectors);
  for (int64_t top = 0, rows; top < grads.columns; top += rows) {
    // The last two blocks share their rows, since a short one would wait for its own sums.
    const int64_t remaining = grads.columns - top;
    rows = remaining <= kRows ? remaining : std::min<int64_t>(remaining / 2, kRows);
    between_blocks();
    with_constant<kRows>(rows, [&](auto constant) INLINED {
      add_outer_products<T, constant, Vectors>(grads, features, count, top, left, sums);
    });
  }
}

// Adds the pairs from `first` to `end` to `sums`, whose rows have the features' width. Meanwhile it
// fetches the rows of the pairs that come next, up to `horizon`.
template <class T, class GradRow, class FeatureRow>
void add_rows(int64_t first, int64_t end, int64_t horizon, Lines<T>& grads, Lines<T>& features,
              Sum<T>* sums, GradRow grad_row, FeatureRow feature_row) {
  constexpr int64_t kPairs = kBatch * kTerms<T>, kPanel = kBlockVectors * kLanes<T>;
  const int64_t least_blocks = ceil_div(features.width, kPanel) * ceil_div(grads.columns, 8);
  const int64_t share = ceil_div(kPairs, least_blocks);
  WorkMeter meter;
  for (int64_t last; first < end; first = last) {
    meter.add(grads.columns * features.width);
    const int64_t batches = ceil_div(end - first, kPairs);
    last = first + ceil_div(end - first, batches);
    grads.gather(first, last, grad_row);
    features.gather(first, last, feature_row);
    auto fetch_some = [&, next = last, stop = std::min(last + kPairs, horizon)]() mutable {
      for (const int64_t until = std::min(next + share, stop); next < until; ++next) {
        grads.fetch(grad_row(next));
        features.fetch(feature_row(next));
      }
    };
    for (int64_t left = 0; left < features.width; left += kPanel)
      with_constant<kBlockVectors>((features.width - left) / kLanes<T>, [&](auto vectors) {
        add_panel<T, vectors>(grads, features, ceil_div(last - first, kTerms<T>), left, sums,
                              fetch_some);
      });
  }
}

}  // namespace
}  // namespace compat
