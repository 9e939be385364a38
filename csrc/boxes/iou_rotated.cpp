// Overlaps of rotated boxes and of 3D ones: of every pair, or of matching rows.
#include "boxes/rotated.h"
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

// Rows of (x, y, w, h, radians), or of (x, y, z, dx, dy, dz, yaw). The first kind is 1 high.
struct Boxes {
  [[gnu::noinline]] Boxes(const Tensor& boxes, DType dtype, bool solid) {
    const int64_t count = boxes.sizes(2)[0], columns = solid ? 7 : 5;
    footprints.reserve(count);
    with_wide_float(dtype, [&](auto type) {
      using T = decltype(type);
      const T* row = boxes.dense<T>({count, columns});
      for (int64_t i = 0; i < count; ++i, row += columns) {
        const T footprint[] = {row[0], row[1], row[2 + solid], row[3 + solid], row[columns - 1]};
        footprints.emplace_back(footprint);
        levels.push_back(solid ? Level{row[2], row[5]} : Level{0, 1});
        if (solid) footprints.back().finite &= std::isfinite(row[2]) && std::isfinite(row[5]);
      }
    });
  }

  struct Level {
    double z, height;
  };
  std::vector<RotatedBox> footprints;
  std::vector<Level> levels;
};

// The heights that two boxes share, about the first's centre. As in torch's minimum and maximum,
// level faces each count as half of the top or the bottom.
struct SharedHeight {
  SharedHeight(Boxes::Level a, Boxes::Level b) {
    const double rise = b.z - a.z, half = a.height / 2;
    const double top = rise + b.height / 2, bottom = rise - b.height / 2;
    height = std::min(half, top) - std::max(-half, bottom);
    first_top = half == top ? 0.5 : half < top;
    first_bottom = -half == bottom ? 0.5 : -half > bottom;
  }
  double height, first_top, first_bottom;
};

struct Pairs {
  Pairs(const Tensor& first, const Tensor& second, int64_t mode_number, bool is_aligned)
      : solid(first.sizes(2)[1] == 7), aligned(is_aligned), mode(Overlap(mode_number)),
        a(first, first.dtype, solid), b(second, first.dtype, solid), rows(first.shape[0]),
        columns(aligned ? 1 : second.shape[0]), shape(aligned ? Ints{rows} : Ints{rows, columns}) {
    require(0 <= mode_number && mode_number <= int64_t(Overlap::intersection), "invalid mode");
    require(!aligned || rows == second.shape[0], "aligned boxes differ in number");
  }

  double size(const Boxes& boxes, int64_t i) const {
    return boxes.footprints[i].area * std::max(boxes.levels[i].height, 0.0);
  }

  double divisor(int64_t i, int64_t j, double shared) const {
    return compat::divisor(mode, size(a, i), size(b, j), shared);
  }

  [[gnu::noinline]] double near_overlap(int64_t i, int64_t j) const {
    const double height = SharedHeight(a.levels[i], b.levels[j]).height;
    if (!(height > 0)) return 0;
    const double area = Intersection(a.footprints[i], b.footprints[j]).area;
    const double shared = std::min({area * height, size(a, i), size(b, j)});
    return shared > 0 ? shared / divisor(i, j, shared) : 0;
  }

  [[gnu::noinline]] void add_gradients(int64_t i, int64_t j, double grad, double* grad_a,
                                       double* grad_b) const {
    const SharedHeight level(a.levels[i], b.levels[j]);
    const Intersection base(a.footprints[i], b.footprints[j]);
    if (base.area == 0 || level.height < 0) return;
    const double shared = base.area * level.height, whole = divisor(i, j, shared);
    const double direct = whole > 0 ? grad / whole : grad;
    const bool divides = mode != Overlap::intersection && whole > 0;
    const double grad_whole = divides ? -direct * shared / whole : 0;
    const double grad_union = mode == Overlap::iou ? grad_whole : 0;
    const double grad_height = (direct - grad_union) * base.area;
    double flat[2][5] = {};
    base.add_gradients((direct - grad_union) * level.height, flat[0], flat[1]);
    const auto add = [&](const RotatedBox& box, double height, const double* own, double grad_size,
                         double top, double bottom, double* to) {
      to[0] += own[0], to[1] += own[1], to[solid ? 6 : 4] += own[4];
      to[2 + solid] += own[2] + grad_size * box.h * height;
      to[3 + solid] += own[3] + grad_size * box.w * height;
      if (!solid) return;
      to[2] += grad_height * (top - bottom);
      to[5] += grad_height * (top + bottom) / 2 + grad_size * box.area;
    };
    const double top = level.first_top, bottom = level.first_bottom;
    add(a.footprints[i], a.levels[i].height, flat[0], grad_whole, top, bottom, grad_a);
    add(b.footprints[j], b.levels[j].height, flat[1], grad_union, 1 - top, 1 - bottom, grad_b);
  }

  bool solid, aligned;
  Overlap mode;
  Boxes a, b;
  int64_t rows, columns;
  Ints shape;
};

void box_iou_rotated(Call& call, const Tensor& first, const Tensor& second, int64_t mode,
                     bool aligned) {
  const Pairs pairs(first, second, mode, aligned);
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    T* result = call.output<T>(pairs.shape);
    parallel_rows(call.threads, pairs.rows, 8 * pairs.columns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        for (int64_t column = 0; column < pairs.columns; ++column) {
          const int64_t j = aligned ? i : column;
          const RotatedBox &a = pairs.a.footprints[i], &b = pairs.b.footprints[j];
          result[i * pairs.columns + column] = !(a.finite & b.finite) ? NAN
                                               : a.may_meet(b)        ? pairs.near_overlap(i, j)
                                                                      : 0;
        }
    });
  });
}
EXPORT(box_iou_rotated);

// One thread, since every pair adds to a row of each gradient. The gradients are in float64.
void box_iou_rotated_backward(Call& call, const Tensor& grad, const Tensor& first,
                              const Tensor& second, int64_t mode, bool aligned) {
  const Pairs pairs(first, second, mode, aligned);
  const int64_t width = first.shape[1];
  const double* grads = grad.dense<double>(pairs.shape);
  double* grad_a = call.output<double>(first.shape);
  double* grad_b = call.output<double>(second.shape);
  std::fill_n(grad_a, first.count(), 0.0);
  std::fill_n(grad_b, second.count(), 0.0);
  WorkMeter meter;
  for (int64_t i = 0; i < pairs.rows; ++i, meter.add(pairs.columns))
    for (int64_t column = 0; column < pairs.columns; ++column) {
      const int64_t j = aligned ? i : column;
      const RotatedBox &a = pairs.a.footprints[i], &b = pairs.b.footprints[j];
      if (a.finite && b.finite && a.may_meet(b))
        pairs.add_gradients(i, j, grads[i * pairs.columns + column], grad_a + width * i,
                            grad_b + width * j);
    }
}
EXPORT(box_iou_rotated_backward);

}  // namespace
}  // namespace compat
