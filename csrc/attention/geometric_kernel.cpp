// Geometric kernel attention: weighted sums of whole pixels, each clamped to its level.
#include "attention/levels.h"
#include "core/call.h"
#include "core/convert.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// A slot is one head of one query.
template <class T>
struct Windows {
  using W = Wide<T>;
  int64_t batch, length, heads, depth, queries, each, points;
  const T* value;
  const int64_t* pixels;
  const W* weights;
  std::vector<Level> levels;

  Windows(const Tensor& value_tensor, const Tensor& shapes, const Tensor& starts,
          const Tensor& pixel_tensor, const Tensor& weight_tensor) {
    const Ints& sizes = value_tensor.sizes(4);
    batch = sizes[0], length = sizes[1], heads = sizes[2], depth = sizes[3];
    queries = weight_tensor.sizes(5)[1], each = weight_tensor.shape[4];
    const int64_t count = weight_tensor.shape[3];
    value = value_tensor.dense<T>(sizes);
    weights = weight_tensor.dense<W>({batch, queries, heads, count, each});
    pixels = pixel_tensor.dense<int64_t>({batch, queries, heads, count, each, 2});
    levels = read_levels(shapes, starts, {count}, length, 1);
    points = weight_tensor.count() ? count * each : 0;
  }

  // Where a head's first pixel lies in `value`, and the step to the next.
  int64_t origin(int64_t sample, int64_t head) const { return sample * length * stride() + head * depth; }
  int64_t stride() const { return heads * depth; }

  // Writes the row, along `length`, of each of a slot's points.
  INLINE void find_rows(int64_t slot, int64_t* rows) const {
    const int64_t* xy = pixels + slot * points * 2;
    for (const Level level : levels)
      for (int64_t point = 0; point < each; ++point, xy += 2)
        *rows++ = level.start + std::clamp<int64_t>(xy[1], 0, level.height - 1) * level.width +
                  std::clamp<int64_t>(xy[0], 0, level.width - 1);
  }
};

// Sums the channels of `Vectors` vectors from `first` on, of which `left` exist.
template <class T, int Vectors>
INLINE void sum_rows(const Windows<T>& in, const T* first, const int64_t* rows,
                     const Wide<T>* weights, int64_t left, T* output) {
  constexpr int kWidth = kLanes<Wide<T>>;
  Vec<Wide<T>> sums[Vectors] = {};
  for (int64_t point = 0; point < in.points; ++point) {
    const T* source = first + rows[point] * in.stride();
    const auto weight = splat(weights[point]);
    UNROLL for (int v = 0; v < Vectors; ++v) {
      const T* at = source + v * kWidth;
      sums[v] = fma(weight, v + 1 < Vectors ? load_wide(at) : load_wide(at, left - v * kWidth), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < Vectors; ++v)
    store_rounded(output + v * kWidth, sums[v], left - v * kWidth);
}

template <class T>
void forward(Call& call, const Windows<T>& in) {
  constexpr int kWidth = kLanes<Wide<T>>, kMost = 8;
  T* output = call.output<T>({in.batch, in.queries, in.stride()});
  const int64_t slots = in.batch * in.queries * in.heads;
  parallel_rows(call.threads, slots, (in.points + 1) * in.depth, [&](int64_t begin, int64_t end) {
    const Buffer<int64_t> rows(in.points);
    for (int64_t slot = begin; slot < end; ++slot) {
      in.find_rows(slot, rows.data());
      const T* first = in.value + in.origin(slot / (in.queries * in.heads), slot % in.heads);
      for (int64_t c = 0; c < in.depth; c += kMost * kWidth)
        with_constant<kMost>(ceil_div(in.depth - c, kWidth), [&](auto vectors) {
          sum_rows<T, vectors>(in, first + c, rows.data(), in.weights + slot * in.points,
                               in.depth - c, output + slot * in.depth + c);
        });
    }
  });
}

// Adds a slot's weighted gradient to the `sums` of its rows, and each row's dot product with the
// gradient to `dots`, for the channels of `Vectors` vectors of which `left` exist.
template <class T, int Vectors>
INLINE void exchange(const Windows<T>& in, const T* first, const int64_t* rows,
                     const Wide<T>* weights, const T* output_grad, int64_t left, Wide<T>* sums,
                     int64_t width, Wide<T>* dots) {
  using W = Wide<T>;
  constexpr int kWidth = kLanes<W>;
  Vec<W> grad[Vectors];
  UNROLL for (int v = 0; v < Vectors; ++v)
    grad[v] = load_wide(output_grad + v * kWidth, left - v * kWidth);
  for (int64_t point = 0; point < in.points; ++point) {
    const T* source = first + rows[point] * in.stride();
    W* target = sums + rows[point] * width;
    const Vec<W> weight = splat(weights[point]);
    Vec<W> products{};
    UNROLL for (int v = 0; v < Vectors; ++v) {
      const T* at = source + v * kWidth;
      products = fma(grad[v], v + 1 < Vectors ? load_wide(at) : load_wide(at, left - v * kWidth), products);
      store(target + v * kWidth, fma(weight, grad[v], load(target + v * kWidth)));
    }
    dots[point] += sum_lanes<W>(products);
  }
}

// A thread takes a whole head of one sample, so the value's gradient is summed in a fixed order.
template <class T>
void backward(Call& call, const Windows<T>& in, const Tensor& grad_tensor, const Ints& weight_shape) {
  using W = Wide<T>;
  constexpr int kWidth = kLanes<W>, kMost = 8;
  const T* grad = grad_tensor.dense<T>({in.batch, in.queries, in.stride()});
  T* value_grad = call.output<T>({in.batch, in.length, in.heads, in.depth});
  W* weight_grad = call.output<W>(weight_shape);
  const int64_t width = ceil_div(in.depth, kWidth) * kWidth;
  parallel_workers(call.threads, in.batch * in.heads, [&] {
    return [&, sums = Buffer<W>(in.length, width), rows = Buffer<int64_t>(in.points)](int64_t task) {
      const int64_t sample = task / in.heads, head = task % in.heads;
      const int64_t origin = in.origin(sample, head);
      std::fill_n(sums.data(), in.length * width, W{});
      WorkMeter meter;
      for (int64_t query = 0; query < in.queries; ++query) {
        meter.add(in.points * in.depth);
        const int64_t slot = (sample * in.queries + query) * in.heads + head;
        W* dots = weight_grad + slot * in.points;
        std::fill_n(dots, in.points, W{});
        in.find_rows(slot, rows.data());
        for (int64_t c = 0; c < in.depth; c += kMost * kWidth)
          with_constant<kMost>(ceil_div(in.depth - c, kWidth), [&](auto vectors) {
            exchange<T, vectors>(in, in.value + origin + c, rows.data(),
                                 in.weights + slot * in.points, grad + slot * in.depth + c,
                                 in.depth - c, &sums[c], width, dots);
          });
      }
      for (int64_t row = 0; row < in.length; ++row)
        for (int64_t c = 0; c < in.depth; c += kWidth)
          store_rounded(value_grad + origin + row * in.stride() + c, load(&sums[row * width + c]),
                        in.depth - c);
    };
  });
}

void geometric_kernel_attention(Call& call, const Tensor& value, const Tensor& shapes,
                                const Tensor& starts, const Tensor& pixels, const Tensor& weights) {
  with_any_float(value.dtype, [&](auto type) {
    forward(call, Windows<decltype(type)>(value, shapes, starts, pixels, weights));
  });
}
EXPORT(geometric_kernel_attention);

// Outputs: the gradients of the value and the weights.
void geometric_kernel_attention_backward(Call& call, const Tensor& grad, const Tensor& value,
                                         const Tensor& shapes, const Tensor& starts,
                                         const Tensor& pixels, const Tensor& weights) {
  with_any_float(value.dtype, [&](auto type) {
    const Windows<decltype(type)> in(value, shapes, starts, pixels, weights);
    backward(call, in, grad, weights.shape);
  });
}
EXPORT(geometric_kernel_attention_backward);

}  // namespace
}  // namespace compat
