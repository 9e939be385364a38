// The gradients of a sparse convolution's weight and bias. Their sums are cut into pieces that do
// not depend on the thread count, and the pieces are added in order.
#include "core/call.h"
#include "core/simd.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// Pairs whose rows stay in the first-level cache while every block of sums passes over them.
constexpr int64_t kBatch = 48;

// sums[top + r][left...] += grad row[top + r] * feature row[left...], over a batch of pairs.
template <class T, int Rows, int Vectors>
INLINE void add_outer_products(const T* const* grads, const T* const* features, int64_t count,
                               int64_t top, int64_t left, T* sums, int64_t width) {
  Vec<T> block[Rows][Vectors] = {};
  for (int64_t pair = 0; pair < count; ++pair) {
    Vec<T> values[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) values[v] = load(features[pair] + left + v * kLanes<T>);
    const T* grad_row = grads[pair] + top;
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> grad = splat(grad_row[r]);
      UNROLL for (int v = 0; v < Vectors; ++v) block[r][v] = fma(grad, values[v], block[r][v]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    T* line = sums + (top + r) * width + left;
    UNROLL for (int v = 0; v < Vectors; ++v)
      store(line + v * kLanes<T>, load(line + v * kLanes<T>) + block[r][v]);
  }
}

template <class T, int Vectors>
__attribute__((noinline)) void add_panel(const T* const* grads, const T* const* features,
                                         int64_t count, int64_t outs, int64_t left, T* sums,
                                         int64_t width) {
  constexpr int kRows = block_rows(Vectors);
  int64_t top = 0;
  for (; top + kRows <= outs; top += kRows)
    add_outer_products<T, kRows, Vectors>(grads, features, count, top, left, sums, width);
  if (top < outs)
    with_constant<kRows - 1>(outs - top, [&](auto rows) {
      add_outer_products<T, rows, Vectors>(grads, features, count, top, left, sums, width);
    });
}

// A copy of the rows with zeros up to `width` columns.
template <class T>
Buffer<T> pad_rows(const T* values, int64_t rows, int64_t columns, int64_t width) {
  Buffer<T> padded(rows, width);
  std::fill_n(padded.data(), rows * width, T{});
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(values + row * columns, columns, &padded[row * width]);
  return padded;
}

template <class T>
void weight_grad(Call& call, const Tensor& input, const Tensor& output_grad, const Pairs& pairs) {
  const int64_t depth = input.sizes(2)[1], outs = output_grad.sizes(2)[1];
  const T* features = input.dense<T>({pairs.source_count, depth});
  const T* grads = output_grad.dense<T>({pairs.target_count, outs});
  T* result = call.output<T>({outs, pairs.taps, depth});
  if (outs == 0 || depth == 0) return;
  const int64_t width = ceil_div(depth, kLanes<T>) * kLanes<T>;
  Buffer<T> padded;
  if (width != depth) features = (padded = pad_rows(features, pairs.source_count, depth, width)).data();

  const int64_t piece_length =
      std::max({pairs.tap_starts[pairs.taps] / 128, 24 * std::max(outs, width), int64_t{2048}});
  Ints cuts, first_piece{0};
  for (int64_t tap = 0; tap < pairs.taps; ++tap) {
    const int64_t first = pairs.tap_starts[tap], count = pairs.tap_starts[tap + 1] - first;
    const int64_t pieces = ceil_div(count, piece_length);
    for (int64_t piece = 0; piece < pieces; ++piece) cuts.push_back(first + count * piece / pieces);
    first_piece.push_back(cuts.size());
  }
  cuts.push_back(pairs.tap_starts[pairs.taps]);

  const Buffer<T> partial(first_piece.back(), outs * width);
  parallel_for(call.threads, first_piece.back(), [&](int64_t piece) {
    T* sums = &partial[piece * outs * width];
    std::fill_n(sums, outs * width, T{});
    for (int64_t first = cuts[piece]; first < cuts[piece + 1]; first += kBatch) {
      const int64_t count = std::min(kBatch, cuts[piece + 1] - first);
      const T *grad_rows[kBatch], *feature_rows[kBatch];
      for (int64_t i = 0; i < count; ++i) {
        grad_rows[i] = grads + pairs.target_row(first + i) * outs;
        feature_rows[i] = features + pairs.source_row(first + i) * width;
      }
      for (int64_t left = 0; left < width; left += kBlockVectors * kLanes<T>)
        with_constant<kBlockVectors>((width - left) / kLanes<T>, [&](auto vectors) {
          add_panel<T, vectors>(grad_rows, feature_rows, count, outs, left, sums, width);
        });
    }
  });
  parallel_for(call.threads, pairs.taps, [&](int64_t tap) {
    for (int64_t out = 0; out < outs; ++out) {
      T* line = result + (out * pairs.taps + tap) * depth;
      std::fill_n(line, depth, T{});
      for (int64_t piece = first_piece[tap]; piece < first_piece[tap + 1]; ++piece)
        for (int64_t c = 0; c < depth; ++c) line[c] += partial[(piece * outs + out) * width + c];
    }
  });
}

void sparse_conv_weight_grad(Call& call, const Tensor& features, const Tensor& grad,
                             const Tensor& starts, const Tensor& sources, const Tensor& targets,
                             const Tensor& source_rows, const Tensor& target_rows) {
  const Pairs pairs(starts, sources, targets, source_rows, target_rows);
  with_wide_float(features.dtype,
                  [&](auto type) { weight_grad<decltype(type)>(call, features, grad, pairs); });
}
EXPORT(sparse_conv_weight_grad);

void column_sums(Call& call, const Tensor& matrix) {
  with_wide_float(matrix.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t rows = matrix.sizes(2)[0], columns = matrix.shape[1];
    const T* values = matrix.dense<T>({rows, columns});
    T* sums = call.output<T>({columns});
    if (columns == 0) return;
    constexpr int64_t kPiece = 1024;
    const int64_t pieces = ceil_div(rows, kPiece);
    const Buffer<double> partial(pieces, columns);
    parallel_ranges(call.threads, rows, kPiece, [&](int64_t begin, int64_t end) {
      double* line = &partial[begin / kPiece * columns];
      std::fill_n(line, columns, 0.0);
      for (int64_t row = begin; row < end; ++row)
        for (int64_t c = 0; c < columns; ++c) line[c] += values[row * columns + c];
    });
    for (int64_t c = 0; c < columns; ++c) {
      double sum = 0;
      for (int64_t piece = 0; piece < pieces; ++piece) sum += partial[piece * columns + c];
      sums[c] = T(sum);
    }
  });
}
EXPORT(column_sums);

}  // namespace
}  // namespace compat
