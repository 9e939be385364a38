// Deformable attention's three gradients. A thread takes a whole head of one sample, so the value's
// gradient needs no atomics and is summed in a fixed order.
#include "attention/deformable/sampling.h"

namespace compat {
namespace {

// For one corner of a vector of points: adds the weighted gradient to each neighbour's sums, and
// returns each neighbour's dot product with the gradient.
template <class T, int Vectors>
INLINE Vec<Wide<T>> exchange(const Vec<Wide<T>>* grad, const T* const* sources,
                             Wide<T>* const* targets, const Wide<T>* coefficients, int64_t left) {
  using W = Wide<T>;
  return sum_each<W>([&](int point) __attribute__((always_inline)) {
    const Vec<W> coefficient = splat(coefficients[point]);
    const T* source = sources[point] + left;
    W* target = targets[point] + left;
    Vec<W> products{};
    UNROLL for (int v = 0; v < Vectors; ++v) {
      products = fma(grad[v], load_wide(source + v * kLanes<W>), products);
      store(target + v * kLanes<W>, fma(coefficient, grad[v], load(target + v * kLanes<W>)));
    }
    return products;
  });
}

template <class T>
struct Gradients {
  const T* output;
  Wide<T> *locations, *weights;
};

// Vectors divides the head's padded size.
template <class T, int Vectors>
__attribute__((noinline)) void differentiate_head(const Attention<T>& in, const Gradients<T> grads,
                                                  const Rows<const T> rows,
                                                  const Rows<Wide<T>> sums, int64_t first_slot) {
  using W = Wide<T>;
  constexpr int kWidth = kLanes<W>;
  WorkMeter meter;
  for (int64_t query = 0, slot = first_slot; query < in.queries; ++query, slot += in.heads) {
    meter.add(in.points * in.depth);
    const int64_t ahead = slot + in.kAhead * in.heads;
    in.prefetch_points(ahead);
    prefetch(grads.output + ahead * in.depth, in.depth);
    prefetch(grads.locations + ahead * in.points * 2, in.points * 2);
    prefetch(grads.weights + ahead * in.points, in.points);
    for (int64_t first = 0; first < in.points; first += kWidth) {
      const Neighbours<W> at = in.neighbours(slot, first);
      alignas(64) const T* sources[4][kWidth];
      alignas(64) W* targets[4][kWidth];
      alignas(64) W coefficients[4][kWidth];
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        rows.locate(at, corner, sources[corner]);
        sums.locate(at, corner, targets[corner]);
        store(coefficients[corner], at.coefficient(corner));
      }
      Vec<W> dots[4] = {};
      for (int64_t left = 0; left < in.depth; left += Vectors * kWidth) {
        Vec<W> grad[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) {
          const int64_t channel = left + v * kWidth;
          grad[v] = load_wide(grads.output + slot * in.depth + channel, in.depth - channel);
        }
        _Pragma("GCC unroll 1") for (int corner = 0; corner < 4; ++corner)
          dots[corner] += exchange<T, Vectors>(grad, sources[corner], targets[corner],
                                               coefficients[corner], left);
      }
      Vec<W> grad_weight{};
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        dots[corner] = at.inside[corner] ? dots[corner] : Vec<W>{};
        grad_weight += at.bilinear(corner) * dots[corner];
      }
      // A point outside its level has no slope, even if its weight is not finite.
      const auto near = at.inside[0] | at.inside[1] | at.inside[2] | at.inside[3];
      const Vec<W> weight = near ? at.weight : Vec<W>{};
      const Vec<W> grad_x =
          ((1 - at.down) * (dots[1] - dots[0]) + at.down * (dots[3] - dots[2])) * weight *
          __builtin_convertvector(load(&in.widths[first]), Vec<W>);
      const Vec<W> grad_y =
          ((1 - at.right) * (dots[2] - dots[0]) + at.right * (dots[3] - dots[1])) * weight *
          __builtin_convertvector(load(&in.heights[first]), Vec<W>);
      const int64_t point = slot * in.points + first, left = in.points - first;
      store_rounded(grads.weights + point, grad_weight, left);
      W* xy = grads.locations + 2 * point;
      store_rounded(xy, interleave<W, 0>(grad_x, grad_y), 2 * left);
      store_rounded(xy + kWidth, interleave<W, 1>(grad_x, grad_y), 2 * left - kWidth);
    }
  }
}

template <class T>
void backward(Call& call, const Attention<T>& in, const Tensor& grad, const Tensor& locations,
              const Tensor& weights) {
  using W = Wide<T>;
  T* value_grad = call.output<T>(in.value.shape);
  const Gradients<T> grads{grad.dense<T>({in.batch, in.queries, in.heads * in.depth}),
                           call.output<W>(locations.shape), call.output<W>(weights.shape)};
  const int64_t width = in.padded_depth, vectors = width / in.kWidth;
  parallel_workers(call.threads, in.batch * in.heads, [&] {
    Buffer<W> zeroed(in.length + 1, width);
    std::fill_n(zeroed.data(), (in.length + 1) * width, W{});
    return [&, packed = Buffer<T>(), buffer = std::move(zeroed)](int64_t task) mutable {
      const int64_t sample = task / in.heads, head = task % in.heads;
      const auto rows = in.head_rows(sample, head, 4 * in.queries * in.points, packed);
      const Rows<W> sums{buffer.data(), &buffer[in.length * width], width};
      const int64_t slot = in.slot(sample, 0, head);
      if (vectors % 4 == 0)
        differentiate_head<T, 4>(in, grads, rows, sums, slot);
      else if (vectors % 2 == 0)
        differentiate_head<T, 2>(in, grads, rows, sums, slot);
      else
        differentiate_head<T, 1>(in, grads, rows, sums, slot);
      const int64_t stride = in.heads * in.depth;
      T* target = value_grad + sample * in.length * stride + head * in.depth;
      for (int64_t row = 0; row < in.length; ++row, target += stride) {
        prefetch(target + in.kAhead * stride, in.depth);
        for (int64_t c = 0; c < width; c += in.kWidth) {
          store_rounded(target + c, load(&buffer[row * width + c]), in.depth - c);
          store(&buffer[row * width + c], Vec<W>{});
        }
      }
    };
  });
}

// Outputs: the gradients of the value, the locations and the weights.
void deformable_attention_backward(Call& call, const Tensor& grad, const Tensor& value,
                                   const Tensor& shapes, const Tensor& starts,
                                   const Tensor& locations, const Tensor& weights) {
  with_any_float(value.dtype, [&](auto type) {
    const Attention<decltype(type)> in(value, shapes, starts, locations, weights);
    backward(call, in, grad, locations, weights);
  });
}
EXPORT(deformable_attention_backward);

}  // namespace
}  // namespace compat
