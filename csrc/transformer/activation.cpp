// Activations, plain or gated: f(x), or f(a) b for the two halves of each row.
#include "core/exp.h"
#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// In the order of `ACTIVATIONS` in Python.
enum Function { kGelu, kQuickGelu, kSilu, kSigmoid, kRelu, kSquaredRelu };

template <class W>
struct Point {
  Vec<W> value, slope;
};

template <class W>
INLINE Point<W> sigmoid(Vec<W> z) {
  const Vec<W> e = exp_of_negative<W>(z < 0 ? z : -z), above = 1 / (1 + e), below = e * above;
  return {z < 0 ? below : above, above * below};
}

template <class W>
INLINE Point<W> evaluate(int64_t function, Vec<W> x) {
  const Vec<W> zero{}, one = splat(W(1));
  if (function == kRelu) return {x <= 0 ? zero : x, x <= 0 ? zero : one};
  if (function == kSquaredRelu) return {x <= 0 ? zero : x * x, x <= 0 ? zero : 2 * x};
  // The rest are sigmoid(z), times x but for one.
  Vec<W> z = x, z_slope = one;
  if (function == kQuickGelu) z_slope = splat(W(1.702)), z = x * z_slope;
  if (function == kGelu) {
    constexpr W kScale = 1.5957691216057308, kCubic = 0.044715;
    // Past this the sigmoid is flat, and a square that overflowed would make the slope NaN.
    const Vec<W> square = x * x < 900 ? x * x : splat(W(900));
    z = x * (kScale + kScale * kCubic * square);
    z_slope = kScale + 3 * kScale * kCubic * square;
  }
  const Point<W> gate = sigmoid<W>(z);
  if (function == kSigmoid) return gate;
  return {x * gate.value, fma(x * gate.slope, z_slope, gate.value)};
}

// Calls `body(in, out, begin, end)` on stretches of rows that start at `in` in x and `out` in y.
template <class Body>
void for_stretches(int threads, const Ints& result, bool gated, Body body) {
  const int64_t count = result[0] * result[1], size = gated ? result[1] : count;
  parallel_ranges(threads, count, 1 << 15, [&](int64_t first, int64_t last) {
    for (int64_t out = first / size * size; out < last; out += size)
      body(gated ? 2 * out : out, out, std::max(first, out) - out, std::min(size, last - out));
  });
}

Ints result_shape(const Tensor& input, int64_t function, bool gated) {
  const Ints& shape = input.sizes(2);
  require(0 <= function && function <= kSquaredRelu, "unknown function");
  require(!gated || shape[1] % 2 == 0, "a gated row must have an even length");
  return {shape[0], gated ? shape[1] / 2 : shape[1]};
}

void activation(Call& call, Tensor input, int64_t function, bool gated, DType dtype) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Ints shape = result_shape(input, function, gated);
    const int64_t half = shape[1];
    const auto x = reader<W>(input, input.shape);
    const auto y = writer<W>(call, dtype, shape);
    for_stretches(call.threads, shape, gated, [=](int64_t in, int64_t out, int64_t a, int64_t b) {
      for_vectors<W>(a, b, [=](int64_t i, int64_t left) INLINED {
        const Vec<W> value = evaluate<W>(function, x.load(in + i, left)).value;
        y.store(out + i, gated ? value * x.load(in + half + i, left) : value, left);
      });
    });
  });
}
EXPORT(activation);

void activation_backward(Call& call, Tensor grad, Tensor input, int64_t function, bool gated) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Ints shape = result_shape(input, function, gated);
    const int64_t half = shape[1];
    const auto x = reader<W>(input, input.shape), dy = reader<W>(grad, shape);
    const auto dx = writer<W>(call, input.dtype, input.shape);
    for_stretches(call.threads, shape, gated, [=](int64_t in, int64_t out, int64_t a, int64_t b) {
      for_vectors<W>(a, b, [=](int64_t i, int64_t left) INLINED {
        const Point<W> point = evaluate<W>(function, x.load(in + i, left));
        Vec<W> g = dy.load(out + i, left);
        if (gated) {
          dx.store(in + half + i, g * point.value, left);
          g *= x.load(in + half + i, left);
        }
        dx.store(in + i, g * point.slope, left);
      });
    });
  });
}
EXPORT(activation_backward);

}  // namespace
}  // namespace compat
