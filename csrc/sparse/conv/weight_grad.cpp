// The gradients of a sparse convolution's weight and bias. Their sums are cut into pieces that do
// not depend on the thread count, and the pieces are added in order.
#include "core/outer_products.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// Neighbouring taps read much the same rows, so they share a tile while it is in the second level.
constexpr int64_t kTapsTogether = 9, kTileRows = 1024;

template <class T>
void weight_grad(Call& call, const Tensor& input, const Tensor& output_grad, const Pairs& pairs) {
  using S = Sum<T>;
  const int64_t depth = input.sizes(2)[1], outs = output_grad.sizes(2)[1];
  require(input.dtype == output_grad.dtype, "the features and the gradient differ in dtype");
  S* result = call.output<S>({outs, pairs.taps, depth});
  if (outs == 0 || depth == 0) return;
  const int64_t width = ceil_div(depth, kLanes<T>) * kLanes<T>;

  // A piece is a run of targets with sums of its own, and has enough pairs to be worth them.
  const int64_t taps = pairs.taps, size = outs * width;
  const int64_t pieces =
      std::clamp<int64_t>(pairs.tap_starts[taps] / taps / (16 * std::max(outs, width)), 1, 16);
  // Which taps share a task changes no sum, so it may follow the thread count.
  int64_t together = kTapsTogether;
  while (together > 1 && pieces * taps < 10 * call.threads * together) together /= 3;
  const int64_t groups = ceil_div(taps, together);
  const int64_t tiles = std::max<int64_t>(ceil_div(pairs.target_count, pieces * kTileRows), 1);
  Ints cuts(pieces * tiles + 1);
  for (size_t cut = 0; cut < cuts.size(); ++cut)
    cuts[cut] = pairs.target_count * cut / (pieces * tiles);
  const Buffer<int64_t> firsts = pairs.find_all(call.threads, cuts);
  const Buffer<S> partial(pieces * taps, size);
  parallel_workers(call.threads, groups * pieces, [&] {
    return [&, grads = Lines<T>(output_grad, pairs.target_count),
            features = Lines<T>(input, pairs.source_count)](int64_t task) mutable {
      const int64_t piece = task % pieces, first_tap = task / pieces * together;
      const int64_t end_tap = std::min(first_tap + together, taps);
      S* sums = &partial[piece * taps * size];
      std::fill(sums + first_tap * size, sums + end_tap * size, S{});
      for (int64_t tile = piece * tiles; tile < (piece + 1) * tiles; ++tile)
        for (int64_t tap = first_tap; tap < end_tap; ++tap) {
          const int64_t* range = &firsts[tap * cuts.size() + tile];
          add_rows(
              range[0], range[1], pairs.tap_starts[tap + 1], grads, features, sums + tap * size,
              [&](int64_t pair) { return pairs.target_row(pair); },
              [&](int64_t pair) { return pairs.source_row(pair); });
        }
    };
  });
  parallel_for(call.threads, taps, [&](int64_t tap) {
    for (int64_t out = 0; out < outs; ++out)
      for_vectors<S>(0, depth, [&](int64_t c, int64_t left) {
        Vec<S> sum{};
        for (int64_t piece = 0; piece < pieces; ++piece)
          sum += load(&partial[(piece * taps + tap) * size + out * width + c]);
        store_rounded(result + (out * taps + tap) * depth + c, sum, left);
      });
  });
}

// The result has the working precision. `dots` asks for bfloat16's dot-product instructions.
void sparse_conv_weight_grad(Call& call, const Tensor& features, const Tensor& grad,
                             const Tensor& starts, const Tensor& sources, const Tensor& targets,
                             const Tensor& source_rows, const Tensor& target_rows, bool dots) {
  const Pairs pairs(call.threads, starts, sources, targets, source_rows, target_rows);
  if (dots) {
    require(features.dtype == DType::bfloat16 && can_multiply_twins(), "no dot product fits");
    return weight_grad<Twins>(call, features, grad, pairs);
  }
  with_working_type(features.dtype,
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
