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
    Floats grad_first(5 * a.size()), grad_second(5 * b.size());
    auto add_area_gradient = [](double scale, const RotatedBox& box, double* grad_box) {
      grad_box[2] += scale * box.h;
      grad_box[3] += scale * box.w;
    };
    WorkMeter meter;
    for (int64_t i = 0; i < shape[0]; ++i, meter.add(columns))
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t j = aligned ? i : column;
        if (!(a[i].finite && b[j].finite && a[i].may_meet(b[j]))) continue;
        const Intersection shared(a[i], b[j]);
        if (shared.area == 0) continue;
        const double whole = divisor(mode, a[i], b[j], shared.area);
        const double direct = grads[i * columns + column] / whole;
        const double grad_whole = -direct * shared.area / whole;
        double *grad_a = &grad_first[5 * i], *grad_b = &grad_second[5 * j];
        shared.add_gradients(mode == Overlap::iou ? direct - grad_whole : direct, grad_a, grad_b);
        if (mode != Overlap::intersection) add_area_gradient(grad_whole, a[i], grad_a);
        if (mode == Overlap::iou) add_area_gradient(grad_whole, b[j], grad_b);
      }
    std::copy(grad_first.begin(), grad_first.end(), call.output<T>(first.shape));
    std::copy(grad_second.begin(), grad_second.end(), call.output<T>(second.shape));
  });
}
EXPORT(box_iou_rotated_backward);

}  // namespace
}  // namespace compat
