// Sparse convolution. With the table's sides and the weight's axes swapped, it is also the
// gradient of the features.
#include "core/dot.h"
#include "core/floats.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// One tap's share of one tile, for a panel of the outputs. T is what a lane multiplies at once.
template <class T>
struct Product {
  const T* features;
  int64_t depth;
  // [depth][vectors] vectors of the weight.
  const T* panel;
  // The sums of target t begin at `sums + (t - first_target) * width`.
  Sum<T>* sums;
  int64_t width, first_target;
};

// Adds `source row @ panel` to the target's sums, for Rows pairs. The rows are read where they lie.
template <class T, int Rows, int Vectors>
INLINE void multiply_rows(const Pairs& pairs, int64_t first, const Product<T>& product) {
  const T *source[Rows], *panel = product.panel;
  UNROLL for (int r = 0; r < Rows; ++r)
    source[r] = product.features + pairs.source_row(first + r) * product.depth;
  Vec<Sum<T>> block[Rows][Vectors] = {};
  for (int64_t c = 0; c < product.depth; ++c, panel += Vectors * kLanes<T>) {
    Vec<T> weights[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes<T>);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> value = splat(source[r][c]);
      UNROLL for (int v = 0; v < Vectors; ++v) block[r][v] = fma(value, weights[v], block[r][v]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    Sum<T>* sums = product.sums + (pairs.targets[first + r] - product.first_target) * product.width;
    UNROLL for (int v = 0; v < Vectors; ++v)
      store(sums + v * kLanes<T>, load(sums + v * kLanes<T>) + block[r][v]);
  }
}

template <class T, int Vectors>
__attribute__((noinline)) void multiply_pairs(const Pairs pairs, int64_t first, int64_t last,
                                              const Product<T> product) {
  constexpr int kRows = block_rows(Vectors);
  for (; first + kRows <= last; first += kRows)
    multiply_rows<T, kRows, Vectors>(pairs, first, product);
  if (first < last)
    with_constant<kRows - 1>(last - first, [&](auto rows) {
      multiply_rows<T, rows, Vectors>(pairs, first, product);
    });
}

template <class T>
constexpr int64_t kPanelWidth = kBlockVectors * kLanes<T>;

// From a strided [out, tap, in] to [tap][panel][depth][the panel's outs], padded to whole vectors.
template <class T>
Buffer<T> pack_weight(int threads, const Tensor& weight, int64_t depth, int64_t width) {
  const int64_t outs = weight.shape[0], taps = weight.shape[1];
  const int64_t out_stride = weight.strides[0], in_stride = weight.strides[2];
  const Sum<T>* values = weight.strided<Sum<T>>();
  Buffer<T> packed(taps * depth, width);
  if (depth == 0) return packed;
  parallel_for(threads, taps, [&](int64_t tap) {
    for (int64_t left = 0; left < width; left += kPanelWidth<T>) {
      const int64_t span = std::min(kPanelWidth<T>, width - left);
      const int64_t filled = std::min(span, outs - left);
      T* line = packed.data() + (tap * width + left) * depth;
      for (int64_t c = 0; c < depth; ++c, line += span) {
        const Sum<T>* from = values + tap * weight.strides[1] + c * kTerms<T> * in_stride;
        for (int64_t out = 0; out < filled; ++out)
          line[out] = read_terms<T>(from + (left + out) * out_stride, in_stride);
        std::fill(line + filled, line + span, T{});
      }
    }
  });
  return packed;
}

// Tiles shrink towards the end, so that the threads finish together. A row's sum runs over its
// taps in order whatever its tile, so the cuts do not change the result.
Ints cut_tiles(int64_t rows, int64_t tallest, int threads) {
  Ints cuts{0};
  while (cuts.back() < rows) {
    const int64_t left = rows - cuts.back();
    const int64_t height = std::clamp<int64_t>(left / (2 * threads), 48, tallest);
    cuts.push_back(cuts.back() + std::min(left, height));
  }
  return cuts;
}

template <class T>
void convolve(Call& call, const T* features, const Tensor& weight,
              const std::optional<Tensor>& bias, const Pairs& pairs, DType dtype) {
  using S = Sum<T>;
  const int64_t outs = weight.shape[0], depth = weight.shape[2] / kTerms<T>;
  require(weight.shape[1] == pairs.taps, "the weight and the table differ in their taps");
  const Writer<S> output = writer<S>(call, dtype, {pairs.target_count, outs});
  if (pairs.target_count == 0 || outs == 0) return;
  const int64_t width = ceil_div(outs, kLanes<T>) * kLanes<T>;
  const Buffer<T> packed = pack_weight<T>(call.threads, weight, depth, width);
  std::vector<S> start(width);
  if (bias) std::copy_n(bias->dense<S>({outs}), outs, start.begin());

  const int64_t tallest = std::clamp<int64_t>((256 << 10) / (width * sizeof(T)), 128, 512);
  const Ints cuts = cut_tiles(pairs.target_count, tallest, call.threads);
  parallel_workers(call.threads, cuts.size() - 1, [&] {
    Buffer<S> zeros(tallest, width);
    std::fill_n(zeros.data(), tallest * width, S{});
    return [&, sums = std::move(zeros)](int64_t tile) {
      const int64_t begin = cuts[tile], end = cuts[tile + 1];
      for (int64_t tap = 0; tap < pairs.taps; ++tap) {
        const auto range = pairs.find(tap, begin, end);
        for (int64_t left = 0; left < width; left += kPanelWidth<T>) {
          const T* panel = packed.data() + (tap * width + left) * depth;
          const Product<T> product{features, depth, panel, sums.data() + left, width, begin};
          with_constant<kBlockVectors>((width - left) / kLanes<T>, [&](auto vectors) {
            multiply_pairs<T, vectors>(pairs, range.first, range.second, product);
          });
        }
      }
      // The sums are left at zero for the next tile.
      with_typed<S>(
          [&](auto rows) {
            for (int64_t place = begin; place < end; ++place) {
              S* line = &sums[(place - begin) * width];
              const int64_t row = pairs.target_rows[place] * outs;
              for_vectors<S>(0, outs, [&](int64_t c, int64_t left) INLINED {
                rows.store(row + c, load(line + c) + load(&start[c]), left);
                store(line + c, Vec<S>{});
              });
            }
          },
          output);
    };
  });
}

// The weight and bias have the working precision, and the output has `dtype`. Features in bfloat16
// take the dot-product instructions, and the weight must then hold bfloat16 values.
void sparse_conv(Call& call, const Tensor& features, const Tensor& weight,
                 const std::optional<Tensor>& bias, const Tensor& starts, const Tensor& sources,
                 const Tensor& targets, const Tensor& source_rows, const Tensor& target_rows,
                 DType dtype) {
  const Pairs pairs(starts, sources, targets, source_rows, target_rows);
  const Ints shape{pairs.source_count, weight.sizes(3)[2]};
  if (features.dtype == DType::bfloat16)
    return convolve(call, as_twins(features.dense<BFloat16>(shape), shape[1]), weight, bias, pairs,
                    dtype);
  with_wide_float(features.dtype, [&](auto type) {
    convolve(call, features.dense<decltype(type)>(shape), weight, bias, pairs, dtype);
  });
}
EXPORT(sparse_conv);

}  // namespace
}  // namespace compat
