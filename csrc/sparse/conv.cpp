// Sparse convolution. With the table's sides and the weight's axes swapped, it is also the
// gradient of the features.
#include "core/call.h"
#include "core/simd.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// Adds `source row @ panel` to the target's row of `sums`, for Rows pairs. The panel is
// [depth][Vectors] vectors. The source rows are read where they lie.
template <class T, int Rows, int Vectors>
INLINE void multiply_rows(const Pairs& pairs, int64_t first, const T* features, int64_t depth,
                          const T* panel, T* sums, int64_t width, int64_t first_target) {
  const T* source[Rows];
  UNROLL for (int r = 0; r < Rows; ++r) source[r] = features + pairs.source_row(first + r) * depth;
  Vec<T> block[Rows][Vectors] = {};
  for (int64_t c = 0; c < depth; ++c, panel += Vectors * kLanes<T>) {
    Vec<T> weights[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes<T>);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> value = splat(source[r][c]);
      UNROLL for (int v = 0; v < Vectors; ++v) block[r][v] = fma(value, weights[v], block[r][v]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    T* target = sums + (pairs.targets[first + r] - first_target) * width;
    UNROLL for (int v = 0; v < Vectors; ++v)
      store(target + v * kLanes<T>, load(target + v * kLanes<T>) + block[r][v]);
  }
}

template <class T, int Vectors>
__attribute__((noinline)) void multiply_pairs(const Pairs pairs, int64_t first, int64_t last,
                                              const T* features, int64_t depth, const T* panel,
                                              T* sums, int64_t width, int64_t first_target) {
  constexpr int kRows = block_rows(Vectors);
  for (; first + kRows <= last; first += kRows)
    multiply_rows<T, kRows, Vectors>(pairs, first, features, depth, panel, sums, width,
                                     first_target);
  if (first < last)
    with_constant<kRows - 1>(last - first, [&](auto rows) {
      multiply_rows<T, rows, Vectors>(pairs, first, features, depth, panel, sums, width,
                                      first_target);
    });
}

template <class T>
constexpr int64_t kPanelWidth = kBlockVectors * kLanes<T>;

// From a strided [out, tap, in] to [tap][panel][in][the panel's outs], padded to whole vectors.
template <class T>
Buffer<T> pack_weight(int threads, const Tensor& weight, int64_t width) {
  const int64_t outs = weight.shape[0], taps = weight.shape[1], depth = weight.shape[2];
  const int64_t out_stride = weight.strides[0], in_stride = weight.strides[2];
  const T* values = weight.strided<T>();
  Buffer<T> packed(taps * depth, width);
  parallel_for(threads, taps, [&](int64_t tap) {
    for (int64_t left = 0; left < width; left += kPanelWidth<T>) {
      const int64_t span = std::min(kPanelWidth<T>, width - left);
      const int64_t filled = std::min(span, outs - left);
      T* line = packed.data() + (tap * width + left) * depth;
      const T* from = values + tap * weight.strides[1] + left * out_stride;
      for (int64_t c = 0; c < depth; ++c, line += span, from += in_stride) {
        for (int64_t out = 0; out < filled; ++out) line[out] = from[out * out_stride];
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
void convolve(Call& call, const Tensor& input, const Tensor& weight,
              const std::optional<Tensor>& bias, const Pairs& pairs) {
  const int64_t outs = weight.sizes(3)[0], depth = weight.shape[2];
  require(weight.shape[1] == pairs.taps, "the weight and the table differ in their taps");
  const T* features = input.dense<T>({pairs.source_count, depth});
  T* output = call.output<T>({pairs.target_count, outs});
  if (pairs.target_count == 0 || outs == 0) return;
  const int64_t width = ceil_div(outs, kLanes<T>) * kLanes<T>;
  const Buffer<T> packed = pack_weight<T>(call.threads, weight, width);
  std::vector<T> start(width);
  if (bias) std::copy_n(bias->dense<T>({outs}), outs, start.begin());

  const int64_t tallest = std::clamp<int64_t>((256 << 10) / (width * sizeof(T)), 128, 512);
  const Ints cuts = cut_tiles(pairs.target_count, tallest, call.threads);
  parallel_workers(call.threads, cuts.size() - 1, [&] {
    return [&, sums = Buffer<T>(tallest, width)](int64_t tile) {
      const int64_t begin = cuts[tile], end = cuts[tile + 1];
      for (int64_t row = 0; row < end - begin; ++row)
        for (int64_t c = 0; c < width; c += kLanes<T>)
          store(&sums[row * width + c], load(&start[c]));
      for (int64_t tap = 0; tap < pairs.taps; ++tap) {
        const auto range = pairs.find(tap, begin, end);
        for (int64_t left = 0; left < width; left += kPanelWidth<T>)
          with_constant<kBlockVectors>((width - left) / kLanes<T>, [&](auto vectors) {
            multiply_pairs<T, vectors>(pairs, range.first, range.second, features, depth,
                                       packed.data() + (tap * width + left) * depth,
                                       sums.data() + left, width, begin);
          });
      }
      for (int64_t place = begin; place < end; ++place)
        std::copy_n(&sums[(place - begin) * width], outs, output + pairs.target_rows[place] * outs);
    };
  });
}

void sparse_conv(Call& call, const Tensor& features, const Tensor& weight,
                 const std::optional<Tensor>& bias, const Tensor& starts, const Tensor& sources,
                 const Tensor& targets, const Tensor& source_rows, const Tensor& target_rows) {
  const Pairs pairs(starts, sources, targets, source_rows, target_rows);
  with_wide_float(features.dtype, [&](auto type) {
    convolve<decltype(type)>(call, features, weight, bias, pairs);
  });
}
EXPORT(sparse_conv);

}  // namespace
}  // namespace compat
