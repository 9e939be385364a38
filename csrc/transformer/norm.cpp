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

// One row, less its mean if it is `centred`, in the working precision.
template <class W>
class Row {
 public:
  explicit Row(int64_t size) : size_(size), values_(size + kLanes<W>) {}

  // Returns one over the root of the mean square.
  INLINE W read(Reader<W> x, int64_t at, bool centred, W eps) {
    W* values = values_.data();
    W square = mean_of<W>(size_, [&](int64_t i, int64_t left) INLINED {
      const Vec<W> value = x.load(at + i, left);
      store(values + i, value);
      return centred ? value : value * value;
    });
    if (centred) {
      const W mean = square;
      square = mean_of<W>(size_, [&](int64_t i, int64_t left) INLINED {
        const Vec<W> value = first_lanes<W>(load(values + i) - mean, left);
        store(values + i, value);
        return value * value;
      });
    }
    return 1 / std::sqrt(square + eps);
  }

  const W* values() const { return values_.data(); }

 private:
  int64_t size_;
  Buffer<W> values_;
};

void norm(Call& call, Tensor input, Tensor weight, std::optional<Tensor> bias, double eps,
          DType dtype) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const int64_t rows = input.sizes(2)[0], size = input.shape[1];
    const auto x = reader<W>(input, input.shape);
    const W *gamma = weight.dense<W>({size}), *beta = bias ? bias->dense<W>({size}) : nullptr;
    const auto output = writer<W>(call, dtype, input.shape);

    parallel_rows(call.threads, rows, size, [&, gamma, beta](int64_t first, int64_t last) {
      Row<W> row(size);
      const auto y = output;
      const W* values = row.values();
      for (int64_t at = first * size; at < last * size; at += size) {
        const W scale = row.read(x, at, beta, eps);
        for_vectors<W>(0, size, [&](int64_t i, int64_t left) INLINED {
          const Vec<W> shift = beta ? load_wide(beta + i, left) : Vec<W>{};
          y.store(at + i, fma(load(values + i) * scale, load_wide(gamma + i, left), shift), left);
        });
      }
    });
  });
}
EXPORT(norm);

// The gradients of x, the weight and the bias. Recomputing a row's statistics costs no more reads.
void norm_backward(Call& call, Tensor grad, Tensor input, Tensor weight, bool centred, double eps) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const int64_t rows = input.sizes(2)[0], size = input.shape[1];
    const auto x = reader<W>(input, input.shape), incoming = reader<W>(grad, input.shape);
    const W* gamma = weight.dense<W>({size});
    const auto outgoing = writer<W>(call, input.dtype, input.shape);
    W *by_weight = call.output<W>({size}), *by_bias = call.output<W>({size});
    if (size == 0) return;
    // The parts depend on the shape alone, so their sum is the same at any thread count.
    const int64_t grain = std::max({ceil_div(rows, 128), ceil_div(1 << 15, size), int64_t(32)});
    const int64_t parts = ceil_div(rows, grain), padded = ceil_div(size, kLanes<W>) * kLanes<W>;
    Buffer<W> sums(parts * 2, padded);

    parallel_ranges(call.threads, rows, grain, [&, gamma](int64_t first, int64_t last) {
      Row<W> row(size);
      Buffer<W> weighted(padded);
      const auto dy = incoming;
      const auto dx = outgoing;
      const W* values = row.values();
      W *g = weighted.data(), *dgamma = &sums[first / grain * 2 * padded], *dbeta = dgamma + padded;
      std::fill_n(dgamma, 2 * padded, zero);
      for (int64_t at = first * size; at < last * size; at += size) {
        const W scale = row.read(x, at, centred, eps);
        const W along = mean_of<W>(size, [&](int64_t i, int64_t left) INLINED {
          const Vec<W> plain = dy.load(at + i, left), unit = load(values + i) * scale;
          store(dgamma + i, fma(plain, unit, load(dgamma + i)));
          if (centred) store(dbeta + i, plain + load(dbeta + i));
          store(g + i, plain * load_wide(gamma + i, left));
          return load(g + i) * unit;
        });
        const auto each = [&](int64_t i, int64_t) INLINED { return load(g + i); };
        const W mean = centred ? mean_of<W>(size, each) : zero;
        for_vectors<W>(0, size, [&](int64_t i, int64_t left) INLINED {
          dx.store(at + i, (load(g + i) - mean - load(values + i) * scale * along) * scale, left);
        });
      }
    });
    for (W* total : {by_weight, by_bias}) {
      std::fill_n(total, size, zero);
      for (int64_t part = 0; part < parts; ++part) {
        const W* sum = &sums[(2 * part + (total == by_bias)) * padded];
        for (int64_t i = 0; i < size; ++i) total[i] += sum[i];
      }
    }
  });
}
EXPORT(norm_backward);

}  // namespace
}  // namespace compat
