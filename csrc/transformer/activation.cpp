// Activations, plain or gated: f(x), or f(a) b for the two halves of each row.
#include "core/exp.h"
#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// In the order of `ACTIVATIONS` in Python.
enum Function { kGelu, kQuickGelu, kSilu, kSigmoid, kRelu, kSquaredRelu };

// A vector's work is one long chain, so the processor needs several side by side.
constexpr int kPack = kRegisters / 8;

template <class W, size_t N>
struct Points {
  std::array<Vec<W>, N> value, slope;
};

// Most of the functions are x sigmoid(z). This is z, and its slope.
template <class W>
INLINE std::pair<Vec<W>, Vec<W>> logit(int function, Vec<W> x) {
  if (function == kQuickGelu) return {x * W(1.702), splat(W(1.702))};
  if (function != kGelu) return {x, splat(W(1))};
  constexpr W kScale = 1.5957691216057308, kCubic = 0.044715;
  // Past this the sigmoid is flat, and a square that overflowed would make the slope NaN.
  const Vec<W> square = x * x < 900 ? x * x : splat(W(900));
  return {x * fma(square, splat(kScale * kCubic), splat(kScale)),
          fma(square, splat(3 * kScale * kCubic), splat(kScale))};
}

template <class W, size_t N>
INLINE Points<W, N> evaluate(int function, const std::array<Vec<W>, N>& inputs) {
  using Bits = Vec<IntLike<W>>;
  Points<W, N> points;
  auto& [value, slope] = points;
  UNROLL
  for (size_t n = 0; n < N; ++n) {
    const Vec<W> x = inputs[n], zero{};
    if (function == kRelu) {
      value[n] = x <= 0 ? zero : x, slope[n] = x <= 0 ? zero : splat(W(1));
    } else if (function == kSquaredRelu) {
      value[n] = x <= 0 ? zero : x * x, slope[n] = x <= 0 ? zero : 2 * x;
    } else {
      value[n] = exp_of_negative<W>(Vec<W>(Bits(logit<W>(function, x).first) | Bits(-zero)));
    }
  }
  if (function == kRelu || function == kSquaredRelu) return points;
  UNROLL
  for (size_t n = 0; n < N; ++n) {
    const Vec<W> x = inputs[n], above = 1 / (1 + value[n]), below = value[n] * above;
    value[n] = x < 0 ? below : above, slope[n] = above * below;
    if (function == kSigmoid) continue;
    slope[n] = fma(x * slope[n], logit<W>(function, x).second, value[n]);
    value[n] *= x;
  }
  return points;
}

template <class V, size_t N>
INLINE std::array<V, N> times(std::array<V, N> a, const std::array<V, N>& b) {
  UNROLL
  for (size_t n = 0; n < N; ++n) a[n] *= b[n];
  return a;
}

// Calls `body(vectors, function, in, out, left, arrays...)` for each pack, which lies at `in` in x
// and at `out` in y. The first two are constants there, but for `function` at a row's end.
template <class W, class Body, class... Arrays>
void for_results(int threads, const Ints& result, int64_t function, bool gated, Body body,
                 Arrays... arrays) {
  const int64_t count = result[0] * result[1], size = gated ? result[1] : count;
  parallel_ranges(threads, count, 1 << 15, [&](int64_t first, int64_t last) {
    const auto run = [=](auto... typed) {
      const auto finish_row = [=](int64_t out, int64_t end, int64_t skip) NOT_INLINED {
        for (; out < end; out += kLanes<W>)
          body(Constant<1>{}, function, out + skip, out, end - out, typed...);
      };
      with_constant<kSquaredRelu + 1>(function + 1, [=](auto number) {
        for (int64_t row = first / size * size; row < last; row += size) {
          const int64_t skip = gated ? row : 0, end = std::min(row + size, last);
          int64_t out = std::max(first, row);
          for (; out + kPack * kLanes<W> <= end; out += kPack * kLanes<W>)
            body(Constant<kPack>{}, number - 1, out + skip, out, kLanes<W>, typed...);
          if (out < end) finish_row(out, end, skip);
        }
      });
    };
    with_typed<W>(run, arrays...);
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
    const auto each = [=](auto n, int f, int64_t in, int64_t out, int64_t left, auto x,
                          auto y) INLINED {
      auto value = evaluate<W>(f, load_pack<n.value>(x, in, left)).value;
      if (gated) value = times(value, load_pack<n.value>(x, in + half, left));
      store_pack(y, out, value, left);
    };
    for_results<W>(call.threads, shape, function, gated, each, reader<W>(input, input.shape),
                   writer<W>(call, dtype, shape));
  });
}
EXPORT(activation);

void activation_backward(Call& call, Tensor grad, Tensor input, int64_t function, bool gated) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Ints shape = result_shape(input, function, gated);
    const int64_t half = shape[1];
    const auto each = [=](auto n, int f, int64_t in, int64_t out, int64_t left, auto x, auto dy,
                          auto dx) INLINED {
      const auto points = evaluate<W>(f, load_pack<n.value>(x, in, left));
      auto g = load_pack<n.value>(dy, out, left);
      if (gated) {
        const auto grad_gate = times(g, points.value);
        g = times(g, load_pack<n.value>(x, in + half, left));
        store_pack(dx, in + half, grad_gate, left);
      }
      store_pack(dx, in, times(g, points.slope), left);
    };
    for_results<W>(call.threads, shape, function, gated, each, reader<W>(input, input.shape),
                   reader<W>(grad, shape), writer<W>(call, input.dtype, input.shape));
  });
}
EXPORT(activation_backward);

}  // namespace
}  // namespace compat
