// Sigmoid focal loss: softplus(z) sigmoid(z)^gamma, where z is the logit of the wrong answer.
#include "core/exp.h"
#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// log(1 + x) for x in [0, 1], as 2 atanh(s) with s at most a third.
template <class W>
INLINE Vec<W> log1p_of_fraction(Vec<W> x) {
  constexpr int kTerms = sizeof(W) == 8 ? 17 : 7;
  const Vec<W> s = x / (2 + x), square = s * s;
  Vec<W> sum{};
  UNROLL
  for (int i = kTerms - 1; i >= 0; --i) sum = fma(sum, square, splat(W(2) / W(2 * i + 1)));
  return sum * s;
}

template <class W>
double total_of(Vec<W> lanes) {
  double total = 0;
  for (int lane = 0; lane < kLanes<W>; ++lane) total += lanes[lane];
  return total;
}

template <class W>
struct Focal {
  using Index = IntLike<W>;

  Focal(const Tensor& input, const Tensor& target, const Tensor& scale, double gamma, double alpha)
      : rows(input.sizes(2)[0]),
        classes(input.shape[1]),
        logits(reader<W>(input, input.shape)),
        targets(target.dense<int64_t>({rows})),
        scales(scale.dense<W>({rows})),
        gamma(gamma),
        alpha(alpha) {
    require(gamma >= 0, "gamma must be 0 or more");
    for (int64_t row = 0; row < rows; ++row)
      require(0 <= targets[row] && targets[row] <= classes, "a target is not a class");
    for (int lane = 0; lane < kLanes<W>; ++lane) lanes[lane] = lane;
  }

  // Calls `body(index, left, loss, slope)` for each vector of a row, before the row's scale.
  // Lanes past the end of the row have no loss.
  template <class Body>
  INLINE void for_row(int64_t row, Body body) const {
    for_vectors<W>(0, classes, [&](int64_t column, int64_t left) INLINED {
      const int64_t index = row * classes + column;
      const auto hit = lanes == Index(std::clamp<int64_t>(targets[row] - column, -1, kLanes<W>));
      const Vec<W> x = logits.load(index, left), z = hit ? -x : x, zero{};
      const Vec<W> small = exp_of_negative<W>(z < 0 ? z : -z), tail = log1p_of_fraction<W>(small);
      const Vec<W> entropy = (z < 0 ? zero : z) + tail, log_wrong = (z < 0 ? z : zero) - tail;
      const Vec<W> focus = gamma == 0 ? splat(W(1)) : exp_of_negative<W>(gamma * log_wrong);
      const Vec<W> factor = focus * (hit ? splat(alpha) : splat(1 - alpha));
      const Vec<W> above = 1 / (1 + small), below = small * above;
      const Vec<W> right = z < 0 ? above : below, wrong = z < 0 ? below : above;
      const Vec<W> slope = factor * fma(entropy, gamma * right, wrong);
      body(index, left, lanes < Index(left) ? factor * entropy : zero, hit ? -slope : slope);
    });
  }

  int64_t rows, classes;
  Reader<W> logits;
  const int64_t* targets;
  const W* scales;
  W gamma, alpha;
  Vec<Index> lanes{};
};

// Each logit's loss in its dtype, or their sum in the working dtype.
void sigmoid_focal_loss(Call& call, Tensor input, Tensor target, Tensor scale, double gamma,
                        double alpha, bool summed) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Focal<W> focal(input, target, scale, gamma, alpha);
    const Writer<W> out = summed ? Writer<W>() : writer<W>(call, input.dtype, input.shape);
    std::vector<double> sums(summed ? focal.rows : 0);
    parallel_rows(call.threads, focal.rows, focal.classes, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        Vec<W> sum{};
        focal.for_row(row, [&](int64_t index, int64_t left, Vec<W> loss, Vec<W>) INLINED {
          if (!summed) out.store(index, loss * focal.scales[row], left);
          sum += loss;
        });
        if (summed) sums[row] = total_of<W>(sum) * focal.scales[row];
      }
    });
    double total = 0;
    for (double sum : sums) total += sum;
    if (summed) *call.output<W>({}) = total;
  });
}
EXPORT(sigmoid_focal_loss);

// The gradients of the logits and of the rows' scales.
void sigmoid_focal_loss_backward(Call& call, Tensor grad, Tensor input, Tensor target, Tensor scale,
                                 double gamma, double alpha, bool summed) {
  with_working_type(input.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Focal<W> focal(input, target, scale, gamma, alpha);
    const Reader<W> each = summed ? Reader<W>() : reader<W>(grad, input.shape);
    const Vec<W> shared = splat(summed ? *grad.dense<W>({}) : zero);
    const Writer<W> grad_input = writer<W>(call, input.dtype, input.shape);
    W* grad_scale = call.output<W>({focal.rows});
    parallel_rows(call.threads, focal.rows, focal.classes + 1, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        Vec<W> sum{};
        focal.for_row(row, [&](int64_t index, int64_t left, Vec<W> loss, Vec<W> slope) INLINED {
          const Vec<W> g = summed ? shared : each.load(index, left);
          grad_input.store(index, g * slope * focal.scales[row], left);
          sum = fma(g, loss, sum);
        });
        grad_scale[row] = total_of<W>(sum);
      }
    });
  });
}
EXPORT(sigmoid_focal_loss_backward);

}  // namespace
}  // namespace compat
