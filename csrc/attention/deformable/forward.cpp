// Multi-scale deformable attention in one pass, with each output row summed in registers.
#include "attention/deformable/sampling.h"

namespace compat {
namespace {

// Sums channels [left, left + Vectors vectors) of one head, for a run of queries.
template <class T, int Vectors>
__attribute__((noinline)) void attend(const Attention<T>& in, const Rows<const T> rows,
                                      int64_t first_slot, int64_t count, int64_t left, T* output) {
  using W = Wide<T>;
  constexpr int kWidth = kLanes<W>;
  // Enough separate sums to hide the latency of a multiply-add.
  constexpr int kChains = Vectors > 2 ? 2 : 4;
  WorkMeter meter;
  for (int64_t slot = first_slot; count--; slot += in.heads) {
    meter.add(in.points);
    in.prefetch_points(slot + in.kAhead * in.heads);
    prefetch(output + (slot + in.kAhead * in.heads) * in.depth + left, Vectors * kWidth);
    Vec<W> sums[kChains][Vectors] = {};
    for (int64_t first = 0; first < in.points; first += kWidth) {
      const Neighbours<W> at = in.neighbours(slot, first);
      alignas(64) const T* sources[4][kWidth];
      alignas(64) W coefficients[4][kWidth];
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        rows.locate(at, corner, sources[corner]);
        store(coefficients[corner], at.coefficient(corner));
      }
      const int64_t points = std::min<int64_t>(kWidth, in.points - first);
      _Pragma("GCC unroll 1") for (int64_t point = 0; point < points; ++point)
        UNROLL for (int corner = 0; corner < 4; ++corner) {
          const Vec<W> coefficient = splat(coefficients[corner][point]);
          const T* source = sources[corner][point] + left;
          UNROLL for (int v = 0; v < Vectors; ++v) {
            Vec<W>& sum = sums[corner % kChains][v];
            sum = fma(coefficient, load_wide(source + v * kWidth), sum);
          }
        }
    }
    UNROLL for (int v = 0; v < Vectors; ++v) {
      UNROLL for (int chain = 1; chain < kChains; ++chain) sums[0][v] += sums[chain][v];
      const int64_t channel = left + v * kWidth;
      store_rounded(output + slot * in.depth + channel, sums[0][v], in.depth - channel);
    }
  }
}

template <class T>
void forward(Call& call, const Attention<T>& in) {
  T* output = call.output<T>({in.batch, in.queries, in.heads * in.depth});
  const int64_t all_heads = in.batch * in.heads;
  if (all_heads == 0 || in.queries == 0 || in.depth == 0) return;
  const int64_t run = ceil_div(in.queries, ceil_div(call.threads, all_heads));
  const int64_t runs = ceil_div(in.queries, run);
  parallel_workers(call.threads, all_heads * runs, [&] {
    return [&, packed = Buffer<T>()](int64_t task) mutable {
      const int64_t sample = task / runs / in.heads, head = task / runs % in.heads;
      const int64_t first = task % runs * run, count = std::min(run, in.queries - first);
      const Rows<const T> rows = in.head_rows(sample, head, 4 * count * in.points, packed);
      for (int64_t left = 0; left < in.depth; left += 4 * in.kWidth)
        with_constant<4>((in.padded_depth - left) / in.kWidth, [&](auto vectors) {
          attend<T, vectors>(in, rows, in.slot(sample, first, head), count, left, output);
        });
    };
  });
}

void deformable_attention(Call& call, const Tensor& value, const Tensor& shapes,
                          const Tensor& starts, const Tensor& locations, const Tensor& weights) {
  with_any_float(value.dtype, [&](auto type) {
    forward(call, Attention<decltype(type)>(value, shapes, starts, locations, weights));
  });
}
EXPORT(deformable_attention);

}  // namespace
}  // namespace compat
