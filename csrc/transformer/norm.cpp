// RMSNorm, and with a bias LayerNorm. A row is read from memory once, and then from the cache.
#include <cmath>

#include "core/floats.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// The mean of `term(index, left)`, which must be zero past the row's end. Short runs are summed
// apart: they overlap in the processor, and a long row keeps its digits.
template <class W, class Term>
INLINE W mean_of(int64_t size, Term&& term) {
  constexpr int64_t kRun = 16 * kLanes<W>;
  Vec<W> total{};
  for (int64_t begin = 0; begin < size; begin += kRun) {
    Vec<W> run{};
    for_vectors<W>(begin, std::min(size, begin + kRun),
                   [&](int64_t i, int64_t left) INLINED { run += term(i, left); });
    total += run;
  }
  return sum_lanes<W>(total) / size;
}

template <class W>
struct Statistics {
  W mean, scale;
};

// The row's mean, or 0 unless it is `centred`, and one over its root mean square about that.
template <class W, class Array>
INLINE Statistics<W> measure(Array x, int64_t at, int64_t size, bool centred, W eps) {
  const auto value = [=](int64_t i, int64_t left) INLINED { return x.load(at + i, left); };
  const W mean = centred ? mean_of<W>(size, value) : 0;
  const W square = mean_of<W>(size, [=](int64_t i, int64_t left) INLINED {
    const Vec<W> deviation = first_lanes<W>(value(i, left) - mean, left);
    return deviation * deviation;
  });
  return {mean, 1 / std::sqrt(square + eps)};
}

// The second output is each row's statistics.
void norm(Call& call, Tensor input, Tensor weight, std::optional<Tensor> bias, double eps,
          DType dtype) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const int64_t rows = input.sizes(2)[0], size = input.shape[1], threads = call.threads;
    const W *gamma = weight.dense<W>({size}), *beta = bias ? bias->dense<W>({size}) : nullptr;
    const auto output = writer<W>(call, dtype, input.shape);
    W* kept = call.output<W>({rows, 2});
    if (size == 0) std::fill_n(kept, 2 * rows, zero);

    const auto normalise = [=](auto x, auto y) {
      parallel_rows(threads, rows, size, [=](int64_t first, int64_t last) {
        for (int64_t row = first, at = first * size; row < last; ++row, at += size) {
          const Statistics<W> found = measure<W>(x, at, size, beta, eps);
          kept[2 * row] = found.mean, kept[2 * row + 1] = found.scale;
          for_vectors<W>(0, size, [=](int64_t i, int64_t left) INLINED {
            if (row + 1 < last) x.prefetch(at + size + i);
            const Vec<W> unit = (x.load(at + i, left) - found.mean) * found.scale;
            const Vec<W> shift = beta ? load_wide(beta + i, left) : Vec<W>{};
            y.store(at + i, fma(unit, load_wide(gamma + i, left), shift), left);
          });
        }
      });
    };
    with_typed<W>(normalise, reader<W>(input, input.shape), output);
  });
}
EXPORT(norm);

// The gradients of x, the weight and the bias.
void norm_backward(Call& call, Tensor grad, Tensor input, Tensor weight, Tensor statistics,
                   bool centred) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const int64_t rows = input.sizes(2)[0], size = input.shape[1], threads = call.threads;
    const W *gamma = weight.dense<W>({size}), *kept = statistics.dense<W>({rows, 2});
    const auto outgoing = writer<W>(call, input.dtype, input.shape);
    W *grad_weight = call.output<W>({size}), *grad_bias = call.output<W>({size});
    if (size == 0) return;
    // The parts depend on the shape alone, so their sum is the same at any thread count.
    const int64_t grain = std::max({ceil_div(rows, 64), ceil_div(1 << 15, size), int64_t(64)});
    const int64_t parts = ceil_div(rows, grain), padded = ceil_div(size, kLanes<W>) * kLanes<W>;
    const Buffer<W> buffer(parts * 2, padded);

    const auto differentiate = [=, sums = buffer.data()](auto x, auto dy, auto dx) {
      parallel_ranges(threads, rows, grain, [=](int64_t first, int64_t last) {
        W *dgamma = sums + first / grain * 2 * padded, *dbeta = dgamma + padded;
        std::fill_n(dgamma, 2 * padded, zero);
        for (int64_t row = first, at = first * size; row < last; ++row, at += size) {
          const W mean = kept[2 * row], scale = kept[2 * row + 1];
          Vec<W> total{};
          const W along = mean_of<W>(size, [=, &total](int64_t i, int64_t left) INLINED {
            const Vec<W> plain = dy.load(at + i, left), g = plain * load_wide(gamma + i, left);
            const Vec<W> unit = first_lanes<W>((x.load(at + i, left) - mean) * scale, left);
            store(dgamma + i, fma(plain, unit, load(dgamma + i)));
            if (centred) store(dbeta + i, plain + load(dbeta + i));
            total += g;
            return g * unit;
          });
          const W shift = centred ? sum_lanes<W>(total) / size : zero;
          for_vectors<W>(0, size, [=](int64_t i, int64_t left) INLINED {
            if (row + 1 < last) x.prefetch(at + size + i), dy.prefetch(at + size + i);
            const Vec<W> g = dy.load(at + i, left) * load_wide(gamma + i, left);
            const Vec<W> unit = (x.load(at + i, left) - mean) * scale;
            dx.store(at + i, (g - shift - unit * along) * scale, left);
          });
        }
      });
    };
    with_typed<W>(differentiate, reader<W>(input, input.shape), reader<W>(grad, input.shape),
                  outgoing);
    for (W* total : {grad_weight, grad_bias}) {
      std::fill_n(total, size, zero);
      for (int64_t part = 0; part < parts; ++part) {
        const W* sum = &buffer[(2 * part + (total == grad_bias)) * padded];
        for (int64_t i = 0; i < size; ++i) total[i] += sum[i];
      }
    }
  });
}
EXPORT(norm_backward);

}  // namespace
}  // namespace compat
