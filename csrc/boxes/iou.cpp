// Overlaps of upright boxes: of every pair, or of matching rows.
#include <cmath>

#include "core/call.h"
#include "core/convert.h"
#include "core/parallel.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 512;

template <class T>
T area_of(const T* box, T offset) {
  return (box[2] - box[0] + offset) * (box[3] - box[1] + offset);
}

// Up to kBlock boxes, as columns of x1, y1, x2, y2 and area. Zeros fill the last vector.
template <class T>
struct Block {
  NOT_INLINED Block(const T* boxes, int64_t begin, int64_t end, T offset)
      : count(std::min(kBlock, end - begin)) {
    for (T* column : columns) store(column + count, Vec<T>{});
    for (int64_t i = 0; i < count; ++i) {
      const T* box = boxes + 4 * (begin + i);
      for (int k = 0; k < 4; ++k) columns[k][i] = box[k];
      columns[4][i] = area_of(box, offset);
    }
  }

  int64_t count;
  T columns[5][kBlock + kLanes<T>];
};

// `a(k)` and `b(k)` give a column's values. A NaN passes through a's area, or through b's sides.
template <class T, class First, class Second>
INLINE Vec<T> overlaps(First a, Second b, bool over_union, T offset) {
  const auto side = [&](int k) INLINED {
    const Vec<T> high = a(k + 2) < b(k + 2) ? a(k + 2) : b(k + 2);
    const Vec<T> length = high - (a(k) > b(k) ? a(k) : b(k)) + offset;
    return length < 0 ? 0 : length;
  };
  const Vec<T> shared = side(0) * side(1), whole = over_union ? a(4) + b(4) - shared : a(4);
  return shared / (whole <= 0 ? 1 : whole);
}

void box_iou(Call& call, const Tensor& first, const Tensor& second, bool over_union, bool aligned,
             int64_t offset) {
  const int64_t rows = first.sizes(2)[0], others = aligned ? rows : second.sizes(2)[0];
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    const T *firsts = first.dense<T>({rows, 4}), *seconds = second.dense<T>({others, 4});
    T* result = aligned ? call.output<T>({rows}) : call.output<T>({rows, others});
    const int64_t across = aligned ? 1 : ceil_div(others, kBlock);
    parallel_for(call.threads, ceil_div(rows, kBlock) * across, [&](int64_t task) {
      const int64_t top = task / across * kBlock, left = aligned ? top : task % across * kBlock;
      const Block<T> a(firsts, top, rows, offset), b(seconds, left, others, offset);
      for (int64_t i = 0; i < (aligned ? 1 : a.count); ++i) {
        T* to = result + (aligned ? 0 : (top + i) * others) + left;
        for (int64_t j = 0; j < b.count; j += kLanes<T>) {
          const auto one = [&](int k) INLINED {
            return aligned ? load(a.columns[k] + j) : splat(a.columns[k][i]);
          };
          const auto other = [&](int k) INLINED { return load(b.columns[k] + j); };
          store_rounded(to + j, overlaps<T>(one, other, over_union, offset), b.count - j);
        }
      }
    });
  });
}
EXPORT(box_iou);

// As in torch's minimum and maximum, equal sides each get half of the gradient.
template <class T>
void add_pair_gradients(const T* a, const T* b, double grad, bool over_union, T offset,
                        double* grad_a, double* grad_b) {
  T lengths[2];
  for (int k = 0; k < 2; ++k)
    lengths[k] = std::min(b[k + 2], a[k + 2]) - std::max(b[k], a[k]) + offset;
  for (int k = 0; k < 4; ++k)
    if (std::isnan(a[k])) lengths[k % 2] = a[k];  // Only b's passes through std::min.
  if (lengths[0] < 0 || lengths[1] < 0) return;
  const double shared = lengths[0] * lengths[1];
  const double whole = area_of(a, offset) + (over_union ? area_of(b, offset) - shared : 0);
  const double direct = whole <= 0 ? grad : grad / whole;
  const double grad_whole = whole <= 0 ? 0 : -direct * shared / whole;
  const double grad_union = over_union ? grad_whole : 0;
  for (int k = 0; k < 4; ++k) {
    const int other = 1 - k % 2;
    const double sign = k < 2 ? -1 : 1;
    const double outward = lengths[k % 2] >= 0 ? sign * (direct - grad_union) * lengths[other] : 0;
    const double share = a[k] == b[k] ? 0.5 : (a[k] > b[k]) == (k < 2);
    grad_a[k] += share * outward + sign * grad_whole * (a[other + 2] - a[other] + offset);
    grad_b[k] += (1 - share) * outward;
    if (over_union) grad_b[k] += sign * grad_whole * (b[other + 2] - b[other] + offset);
  }
}

// One thread, since every pair adds to a row of each gradient.
void box_iou_backward(Call& call, const Tensor& grad, const Tensor& first, const Tensor& second,
                      bool over_union, bool aligned, int64_t offset) {
  const int64_t rows = first.sizes(2)[0], others = aligned ? rows : second.sizes(2)[0];
  const int64_t columns = aligned ? 1 : others;
  double* grad_a = call.output<double>({rows, 4});
  double* grad_b = call.output<double>({others, 4});
  std::fill_n(grad_a, 4 * rows, 0.0);
  std::fill_n(grad_b, 4 * others, 0.0);
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    const T *a = first.dense<T>({rows, 4}), *b = second.dense<T>({others, 4});
    const T* grads = aligned ? grad.dense<T>({rows}) : grad.dense<T>({rows, others});
    WorkMeter meter;
    for (int64_t i = 0; i < rows; ++i) {
      meter.add(columns);
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t j = aligned ? i : column;
        add_pair_gradients<T>(a + 4 * i, b + 4 * j, grads[i * columns + column], over_union, offset,
                              grad_a + 4 * i, grad_b + 4 * j);
      }
    }
  });
}
EXPORT(box_iou_backward);

}  // namespace
}  // namespace compat
