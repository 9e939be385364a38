// Sparse convolution. With the table's sides and the weight's axes swapped, it is also the
// gradient of the features.
#include "core/dot.h"
#include "core/floats.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// A tile's sums take this much of that cache, and so do the weights that a block meets in one go.
constexpr int64_t kSecondLevelBytes = 192 << 10;

// One tap's share of one tile. T is what a lane multiplies at once.
template <class T>
struct Product {
  const T* features;
  int64_t depth;
  // The tap's weights, in panels of [depth][the panel's outs].
  const T* panels;
  // The sums of target t begin at `sums + (t - first_target) * width`.
  Sum<T>* sums;
  int64_t width, first_target;
  // A line of sums that nobody reads, for the rows that fill up the last block.
  Sum<T>* spare;
};

template <class T>
constexpr int64_t kPanelWidth = kBlockVectors * kLanes<T>;

// Adds `source row @ panel` to each row's sums from `left` on. The rows are read where they lie.
template <class T, int Rows, int Vectors>
INLINE void multiply_block(const T* const (&source)[Rows], const T* panel, int64_t depth,
                           Sum<T>* const (&sums)[Rows], int64_t left) {
  Vec<Sum<T>> block[Rows][Vectors] = {};
  for (int64_t c = 0; c < depth; ++c) {
    Vec<T> weights[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes<T>);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> value = splat(source[r][c]);
      UNROLL for (int v = 0; v < Vectors; ++v) block[r][v] = fma(value, weights[v], block[r][v]);
    }
    panel += Vectors * kLanes<T>;
  }
  UNROLL for (int r = 0; r < Rows; ++r)
    UNROLL for (int v = 0; v < Vectors; ++v) {
      Sum<T>* at = sums[r] + left + v * kLanes<T>;
      store(at, load(at) + block[r][v]);
    }
}

// Multiplies the outs from `left` to `right`, in panels of Vectors. A block of rows meets every
// panel while it is in the first-level cache, and meanwhile the next block is fetched.
template <class T, int Vectors>
NOT_INLINED void multiply_pairs(const Pairs pairs, int64_t first, int64_t last,
                                const Product<T> product, int64_t left, int64_t right) {
  constexpr int kRows = block_rows(Vectors);
  const int64_t depth = product.depth;
  for (; first < last; first += kRows) {
    const T* source[kRows];
    Sum<T>* sums[kRows];
    UNROLL for (int r = 0; r < kRows; ++r) {
      const int64_t pair = std::min(first + r, last - 1);
      source[r] = product.features + pairs.source_row(pair) * depth;
      sums[r] = product.sums + (pairs.targets[pair] - product.first_target) * product.width;
      if (first + r >= last) sums[r] = product.spare;
    }
    if (first + 2 * kRows <= last)
      for (int r = 0; r < kRows; ++r)
        prefetch(product.features + pairs.source_row(first + kRows + r) * depth, depth);
    for (int64_t out = left; out < right; out += Vectors * kLanes<T>)
      multiply_block<T, kRows, Vectors>(source, product.panels + out * depth, depth, sums, out);
  }
}

template <class T>
void multiply_tap(const Pairs& pairs, int64_t first, int64_t last, const Product<T>& product) {
  const int64_t width = product.width, whole = width / kPanelWidth<T> * kPanelWidth<T>;
  const int64_t panel_bytes = product.depth * kPanelWidth<T> * sizeof(T);
  const int64_t step = ceil_div(kSecondLevelBytes, panel_bytes) * kPanelWidth<T>;
  for (int64_t left = 0; left < whole; left += step)
    multiply_pairs<T, kBlockVectors>(pairs, first, last, product, left,
                                     std::min(left + step, whole));
  if (whole < width)
    with_constant<kBlockVectors - 1>((width - whole) / kLanes<T>, [&](auto vectors) {
      multiply_pairs<T, vectors>(pairs, first, last, product, whole, width);
    });
}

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

  const int64_t tallest = std::clamp<int64_t>(kSecondLevelBytes / (width * sizeof(T)), 128, 1024);
  const Ints cuts = cut_tiles(pairs.target_count, tallest, call.threads);
  const Buffer<int64_t> firsts = pairs.find_all(call.threads, cuts);
  parallel_workers(call.threads, cuts.size() - 1, [&] {
    Buffer<S> zeros(tallest + 1, width);
    std::fill_n(zeros.data(), (tallest + 1) * width, S{});
    return [&, sums = std::move(zeros)](int64_t tile) {
      const int64_t begin = cuts[tile], end = cuts[tile + 1];
      S* spare = &sums[tallest * width];
      for (int64_t tap = 0; tap < pairs.taps && depth > 0; ++tap) {
        const int64_t* range = &firsts[tap * cuts.size() + tile];
        const T* panels = packed.data() + tap * width * depth;
        multiply_tap<T>(pairs, range[0], range[1],
                        {features, depth, panels, sums.data(), width, begin, spare});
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
  const Pairs pairs(call.threads, starts, sources, targets, source_rows, target_rows);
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
