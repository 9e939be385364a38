// One step of a linear SDE: its mean, sample and squared error in one pass, and their gradients.
#include "core/floats.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// Rows are cut at fixed places, so a row's error depends on neither the threads nor the batch.
constexpr int64_t kPiece = 4096;

// Calls `body(piece, row, begin, end)`, with `begin` and `end` counted through all the rows.
template <class Body>
void for_pieces(int threads, int64_t rows, int64_t size, Body body) {
  if (size == 0) return;
  const int64_t each = ceil_div(size, kPiece);
  const int64_t grain = ceil_div(16 * kPiece, std::min(size, kPiece));
  parallel_ranges(threads, rows * each, grain, [&](int64_t first, int64_t last) {
    for (int64_t piece = first; piece < last; ++piece) {
      const int64_t row = piece / each, begin = piece % each * kPiece;
      body(piece, row, row * size + begin, row * size + std::min(size, begin + kPiece));
    }
  });
}

// With `noise_scale`, `other` is the noise. Without, it is y, and the first output is empty. The
// last output is m - y, which backward needs, or empty.
void sde_step(Call& call, Tensor sample, Tensor output, Tensor other, Tensor sample_scale,
              Tensor output_scale, std::optional<Tensor> noise_scale, DType dtype,
              bool keeps_residual) {
  with_working_type(sample.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Ints shape = sample.sizes(2);
    const int64_t rows = shape[0], size = shape[1], each = ceil_div(size, kPiece);
    const auto x = reader<W>(sample, shape), v = reader<W>(output, shape);
    const auto given = reader<W>(other, shape);
    const W *a = sample_scale.dense<W>({rows}), *b = output_scale.dense<W>({rows});
    const W* s = noise_scale ? noise_scale->dense<W>({rows}) : nullptr;
    const auto drawn = writer<W>(call, dtype, noise_scale ? shape : Ints{0});
    W *means = call.output<W>(shape), *errors = call.output<W>({rows});
    W* residuals = call.output<W>(keeps_residual ? shape : Ints{0});
    Buffer<W> sums(rows, each);

    for_pieces(call.threads, rows, size, [&](int64_t piece, int64_t row, int64_t from, int64_t to) {
      const Vec<W> of_x = splat(a[row]), of_v = splat(b[row]), of_noise = splat(s ? s[row] : zero);
      Vec<W> sum{};
      for_vectors<W>(from, to, [&](int64_t i, int64_t left) INLINED {
        const Vec<W> mean = fma(of_x, x.load(i, left), of_v * v.load(i, left));
        store_rounded(means + i, mean, left);
        Vec<W> y = given.load(i, left);
        if (s) {
          drawn.store(i, fma(of_noise, y, mean), left);
          y = drawn.load(i, left);  // Replay will see y as it was rounded.
        }
        if (keeps_residual) store_rounded(residuals + i, mean - y, left);
        sum = fma(mean - y, mean - y, sum);
      });
      sums[piece] = sum_lanes<W>(sum);
    });
    for (int64_t row = 0; row < rows; ++row) {
      double total = 0;
      for (int64_t piece = 0; piece < each; ++piece) total += sums[row * each + piece];
      errors[row] = size ? total / size : 0;
    }
  });
}
EXPORT(sde_step);

// The gradients of the sample and the model's output. One that is not wanted is empty.
void sde_step_backward(Call& call, std::optional<Tensor> grad_drawn,
                       std::optional<Tensor> grad_mean, std::optional<Tensor> grad_error,
                       Tensor residual, Tensor sample_scale, Tensor output_scale,
                       DType sample_dtype, DType output_dtype, bool wants_sample,
                       bool wants_output) {
  with_wide_float(residual.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Ints shape = residual.sizes(2);
    const int64_t rows = shape[0], size = shape[1];
    const auto r = reader<W>(residual, shape);
    const auto dy = reader<W>(grad_drawn, shape), dm = reader<W>(grad_mean, shape);
    const W* dq = grad_error ? grad_error->dense<W>({rows}) : nullptr;
    const W *a = sample_scale.dense<W>({rows}), *b = output_scale.dense<W>({rows});
    const auto dx = writer<W>(call, sample_dtype, wants_sample ? shape : Ints{0});
    const auto dv = writer<W>(call, output_dtype, wants_output ? shape : Ints{0});

    for_pieces(call.threads, rows, size, [&](int64_t, int64_t row, int64_t from, int64_t to) {
      const W of_error = dq ? 2 * dq[row] / size : zero, of_x = a[row], of_v = b[row];
      for_vectors<W>(from, to, [&](int64_t i, int64_t left) INLINED {
        Vec<W> total{};
        if (dq) total = r.load(i, left) * of_error;
        if (grad_mean) total += dm.load(i, left);
        if (grad_drawn) total += dy.load(i, left);
        if (wants_sample) dx.store(i, total * of_x, left);
        if (wants_output) dv.store(i, total * of_v, left);
      });
    });
  });
}
EXPORT(sde_step_backward);

}  // namespace
}  // namespace compat
