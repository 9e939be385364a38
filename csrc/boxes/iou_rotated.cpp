// Overlaps of rotated boxes: of every pair, or of matching rows.
#include "boxes/rotated.h"
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

template <class T>
std::vector<RotatedBox> read_boxes(const Tensor& boxes) {
  const int64_t count = boxes.sizes(2)[0];
  return read_rotated(boxes.dense<T>({count, 5}), count);
}

Ints result_shape(const Tensor& first, const Tensor& second, int64_t mode, bool aligned) {
  const int64_t rows = first.sizes(2)[0], others = second.sizes(2)[0];
  require(0 <= mode && mode <= int64_t(Overlap::intersection), "the mode is invalid");
  require(!aligned || rows == others, "aligned boxes differ in number");
  return aligned ? Ints{rows} : Ints{rows, others};
}

void box_iou_rotated(Call& call, const Tensor& first, const Tensor& second, int64_t mode,
                     bool aligned) {
  const Ints shape = result_shape(first, second, mode, aligned);
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    const auto a = read_boxes<T>(first), b = read_boxes<T>(second);
    const int64_t columns = aligned ? 1 : shape[1];
    T* result = call.output<T>(shape);
    parallel_rows(call.threads, shape[0], 8 * columns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        for (int64_t j = 0; j < columns; ++j)
          result[i * columns + j] = overlap(Overlap(mode), a[i], b[aligned ? i : j]);
    });
  });
}
EXPORT(box_iou_rotated);

// One thread, since every pair adds to a row of each gradient.
void box_iou_rotated_backward(Call& call, const Tensor& grad, const Tensor& first,
                              const Tensor& second, int64_t mode_number, bool aligned) {
  const Ints shape = result_shape(first, second, mode_number, aligned);
  const Overlap mode = Overlap(mode_number);
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    const auto a = read_boxes<T>(first), b = read_boxes<T>(second);
    const int64_t columns = aligned ? 1 : shape[1];
    const T* grads = grad.dense<T>(shape);
    Floats by_first(5 * a.size()), by_second(5 * b.size());
    auto add_by_area = [](double scale, const RotatedBox& box, double* by) {
      by[2] += scale * box.h;
      by[3] += scale * box.w;
    };
    for (int64_t i = 0; i < shape[0]; ++i)
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t j = aligned ? i : column;
        if (!(a[i].finite && b[j].finite && a[i].may_meet(b[j]))) continue;
        const Intersection shared(a[i], b[j]);
        if (shared.area == 0) continue;
        const double whole = divisor(mode, a[i], b[j], shared.area);
        const double direct = grads[i * columns + column] / whole;
        const double by_whole = -direct * shared.area / whole;
        double *by_a = &by_first[5 * i], *by_b = &by_second[5 * j];
        shared.add_gradients(mode == Overlap::iou ? direct - by_whole : direct, by_a, by_b);
        if (mode != Overlap::intersection) add_by_area(by_whole, a[i], by_a);
        if (mode == Overlap::iou) add_by_area(by_whole, b[j], by_b);
      }
    std::copy(by_first.begin(), by_first.end(), call.output<T>(first.shape));
    std::copy(by_second.begin(), by_second.end(), call.output<T>(second.shape));
  });
}
EXPORT(box_iou_rotated_backward);

}  // namespace
}  // namespace compat
