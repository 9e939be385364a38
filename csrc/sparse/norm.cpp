// A batch norm over the rows of a matrix, with the ReLU that follows it in the same pass.
#include <cmath>

#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// A piece is short enough to be summed in W. The pieces are added in order, in double.
constexpr int64_t kPieceRows = 64;

// Returns the totals of each column's first terms, then of its second terms.
// `add(index, column, left, first, second)` adds those of the vector at `index`.
template <class W, class Add>
Floats sum_columns(int threads, int64_t rows, int64_t columns, Add add) {
  const int64_t width = ceil_div(columns, kLanes<W>) * kLanes<W>;
  const int64_t pieces = ceil_div(rows, kPieceRows);
  const Buffer<W> partial(pieces, 2 * width);
  parallel_rows(threads, pieces, kPieceRows * columns, [&, add](int64_t piece, int64_t end_piece) {
    for (; piece < end_piece; ++piece) {
      const int64_t top = piece * kPieceRows, bottom = std::min(top + kPieceRows, rows);
      for_vectors<W>(0, columns, [&](int64_t c, int64_t left) INLINED {
        Vec<W> first{}, second{};
        for (int64_t row = top; row < bottom; ++row) add(row * columns + c, c, left, first, second);
        store(&partial[2 * piece * width + c], first);
        store(&partial[(2 * piece + 1) * width + c], second);
      });
    }
  });
  Floats totals(2 * columns);
  for (int64_t line = 0; line < 2 * pieces; ++line)
    for (int64_t c = 0; c < columns; ++c)
      totals[line % 2 * columns + c] += partial[line * width + c];
  return totals;
}

// Stores `value(index, column, left)` at each vector of the matrix.
template <class W, class Value>
void fill(int threads, Writer<W> output, int64_t rows, int64_t columns, Value value) {
  parallel_rows(threads, rows, columns, [=](int64_t top, int64_t bottom) {
    for (int64_t row = top; row < bottom; ++row)
      for_vectors<W>(0, columns, [&](int64_t c, int64_t left) INLINED {
        output.store(row * columns + c, value(row * columns + c, c, left), left);
      });
  });
}

// A value for each column, with zeros up to a whole vector.
template <class W>
std::vector<W> line_of(int64_t columns) {
  return std::vector<W>(columns + kLanes<W>);
}

template <class W>
struct Norm {
  const int64_t rows, columns;
  const Reader<W> x;
  std::vector<W> mean, inverse_deviation, scale, shift;

  Norm(const Tensor& matrix, const Tensor& means, const Tensor& variances,
       const std::optional<Tensor>& weight, const std::optional<Tensor>& bias, double eps)
      : rows(matrix.sizes(2)[0]), columns(matrix.shape[1]), x(reader<W>(matrix, matrix.shape)) {
    mean = inverse_deviation = scale = shift = line_of<W>(columns);
    std::copy_n(means.dense<W>({columns}), columns, mean.begin());
    if (bias) std::copy_n(bias->dense<W>({columns}), columns, shift.begin());
    const W* variance = variances.dense<W>({columns});
    const W* weights = weight ? weight->dense<W>({columns}) : nullptr;
    for (int64_t c = 0; c < columns; ++c) {
      inverse_deviation[c] = 1 / std::sqrt(variance[c] + eps);
      scale[c] = inverse_deviation[c] * (weights ? weights[c] : 1);
    }
  }

  INLINE Vec<W> centred(int64_t index, int64_t c, int64_t left) const {
    return x.load(index, left) - load(&mean[c]);
  }

  INLINE Vec<W> result(Vec<W> centred, int64_t c) const {
    return fma(centred, load(&scale[c]), load(&shift[c]));
  }
};

// Outputs: each column's mean and biased variance, in the working precision.
void batch_statistics(Call& call, const Tensor& matrix) {
  with_working_type(matrix.dtype, [&](auto type) {
    using W = decltype(type);
    const int64_t rows = matrix.sizes(2)[0], columns = matrix.shape[1];
    const Reader<W> x = reader<W>(matrix, matrix.shape);
    W *mean = call.output<W>({columns}), *variance = call.output<W>({columns});
    // The first round finds the mean, so that the second's squares do not cancel.
    std::vector<W> centre = line_of<W>(columns);
    for (int round = 0; round < 2; ++round) {
      const Floats sums = sum_columns<W>(
          call.threads, rows, columns,
          [&, x](int64_t index, int64_t c, int64_t left, Vec<W>& sum, Vec<W>& squares) INLINED {
            const Vec<W> offset = x.load(index, left) - load(&centre[c]);
            sum += offset;
            squares = fma(offset, offset, squares);
          });
      for (int64_t c = 0; c < columns; ++c) {
        const double offset = sums[c] / rows;
        if (std::isfinite(centre[c])) mean[c] = centre[c] += offset;
        variance[c] = std::max(sums[columns + c] / rows - offset * offset, 0.0);
      }
    }
  });
}
EXPORT(batch_statistics);

// All but the matrix have the working precision. It outputs nothing if it works `in_place`.
void batch_norm(Call& call, const Tensor& matrix, const Tensor& mean, const Tensor& variance,
                const std::optional<Tensor>& weight, const std::optional<Tensor>& bias, double eps,
                bool relu, bool in_place) {
  with_working_type(matrix.dtype, [&](auto type) {
    using W = decltype(type);
    const Norm<W> norm(matrix, mean, variance, weight, bias, eps);
    const Vec<W> least = splat(relu ? 0 : -W(INFINITY));
    const Writer<W> output = in_place ? Writer<W>(const_cast<void*>(matrix.address), matrix.dtype)
                                      : writer<W>(call, matrix.dtype, matrix.shape);
    fill(call.threads, output, norm.rows, norm.columns,
         [&norm, least](int64_t index, int64_t c, int64_t left) INLINED {
           const Vec<W> result = norm.result(norm.centred(index, c, left), c);
           return result < least ? least : result;
         });
  });
}
EXPORT(batch_norm);

// Outputs: the gradients of the matrix, the weight and the bias. `of_batch` says that the
// statistics are the matrix's own. The ReLU's mask is worked out again, so no result is kept.
void batch_norm_backward(Call& call, const Tensor& grad, const Tensor& matrix, const Tensor& mean,
                         const Tensor& variance, const std::optional<Tensor>& weight,
                         const std::optional<Tensor>& bias, double eps, bool relu, bool of_batch) {
  with_working_type(matrix.dtype, [&](auto type) {
    using W = decltype(type);
    const Norm<W> norm(matrix, mean, variance, weight, bias, eps);
    const int64_t rows = norm.rows, columns = norm.columns;
    const Writer<W> output = writer<W>(call, matrix.dtype, matrix.shape);
    W *weight_grad = call.output<W>({columns}), *bias_grad = call.output<W>({columns});
    // No result is at or below NaN.
    const Vec<W> cut = splat(relu ? 0 : W(NAN));
    const auto passed = [&norm, cut, grads = reader<W>(grad, matrix.shape)](
                            Vec<W> centred, int64_t index, int64_t c, int64_t left) INLINED {
      return norm.result(centred, c) <= cut ? Vec<W>{} : grads.load(index, left);
    };
    const Floats sums = sum_columns<W>(
        call.threads, rows, columns,
        [&, passed](int64_t index, int64_t c, int64_t left, Vec<W>& sum, Vec<W>& dot) INLINED {
          const Vec<W> centred = norm.centred(index, c, left), g = passed(centred, index, c, left);
          sum += g;
          dot = fma(g, centred, dot);
        });
    std::vector<W> mean_grad = line_of<W>(columns), slope = mean_grad;
    for (int64_t c = 0; c < columns; ++c) {
      const double inverse = norm.inverse_deviation[c];
      bias_grad[c] = sums[c];
      weight_grad[c] = sums[columns + c] * inverse;
      mean_grad[c] = sums[c] / rows;
      slope[c] = sums[columns + c] / rows * inverse * inverse;
    }
    fill(call.threads, output, rows, columns,
         [&, passed, of_batch](int64_t index, int64_t c, int64_t left) INLINED {
           const Vec<W> centred = norm.centred(index, c, left);
           Vec<W> g = passed(centred, index, c, left);
           if (of_batch) g -= fma(centred, load(&slope[c]), load(&mean_grad[c]));
           return g * load(&norm.scale[c]);
         });
  });
}
EXPORT(batch_norm_backward);

}  // namespace
}  // namespace compat
