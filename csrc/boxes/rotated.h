// The intersection of two rotated boxes and its derivative, in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace compat {

struct RotatedBox {
  double x, y, w, h, cos, sin, reach_x, reach_y, area, epsilon;
  bool finite;

  template <class T>
  explicit RotatedBox(const T* row)
      : x(row[0]), y(row[1]), w(std::max<double>(row[2], 0)), h(std::max<double>(row[3], 0)),
        cos(std::cos(double(row[4]))), sin(std::sin(double(row[4]))),
        reach_x((w * std::abs(cos) + h * std::abs(sin)) / 2),
        reach_y((w * std::abs(sin) + h * std::abs(cos)) / 2), area(w * h),
        epsilon(std::numeric_limits<T>::epsilon()),
        finite(std::all_of(row, row + 5, [](T value) { return std::isfinite(value); })) {}

  bool may_meet(const RotatedBox& other) const {
    return (std::abs(x - other.x) <= reach_x + other.reach_x) &
           (std::abs(y - other.y) <= reach_y + other.reach_y);
  }
};

template <class T>
std::vector<RotatedBox> read_rotated(const T* values, int64_t count) {
  std::vector<RotatedBox> boxes;
  boxes.reserve(count);
  for (int64_t row = 0; row < count; ++row) boxes.emplace_back(values + 5 * row);
  return boxes;
}

// The first box cut by the second's sides, about the first's centre and along the second's axes.
// Corners stay in order, so one that rounding puts on the wrong side costs only a sliver.
class Intersection {
 public:
  double area = 0;

  Intersection(const RotatedBox& a, const RotatedBox& b) : cos_(b.cos), sin_(b.sin) {
    centre_[0] = (b.x - a.x) * b.cos + (b.y - a.y) * b.sin;
    centre_[1] = (b.y - a.y) * b.cos - (b.x - a.x) * b.sin;
    const double cos = a.cos * b.cos + a.sin * b.sin, sin = a.sin * b.cos - a.cos * b.sin;
    for (int side = 0; side < 4; ++side) {
      const double x = (side % 3 ? -a.w : a.w) / 2, y = (side < 2 ? a.h : -a.h) / 2;
      corners_[side] = {{x * cos - y * sin, x * sin + y * cos}, side};
    }
    Corner other[kMostCorners];
    for (int axis = 0; axis < 2; ++axis) {
      const double half = (axis ? b.h : b.w) / 2;
      cut(corners_, other, axis, 1, centre_[axis] - half);
      cut(other, corners_, axis, -1, centre_[axis] + half);
    }
    const double* o = corners_[0].at;
    for (int i = 1; i + 1 < count_; ++i) {
      const double *p = corners_[i].at, *q = corners_[i + 1].at;
      area += ((p[0] - o[0]) * (q[1] - o[1]) - (p[1] - o[1]) * (q[0] - o[0])) / 2;
    }
    // Boxes that touch but for the rounding of their numbers share nothing.
    const double smaller = std::min(a.area, b.area);
    area = smaller > 0 && area > 2 * a.epsilon * smaller ? std::min(area, smaller) : 0;
  }

  // Each side adds its length times the outward speed of its middle, for the box that owns it.
  void add_gradients(double scale, double* grad_first, double* grad_second) const {
    for (int i = 0; i < count_; ++i) {
      const double *p = corners_[i].at, *q = corners_[(i + 1) % count_].at;
      const bool second = corners_[i].side >= 4;
      const double nx = q[1] - p[1], ny = p[0] - q[0];
      const double mx = (p[0] + q[0]) / 2 - (second ? centre_[0] : 0);
      const double my = (p[1] + q[1]) / 2 - (second ? centre_[1] : 0);
      double* grad_box = second ? grad_second : grad_first;
      grad_box[0] += scale * (nx * cos_ - ny * sin_);
      grad_box[1] += scale * (nx * sin_ + ny * cos_);
      grad_box[3 - corners_[i].side % 2] += scale * std::hypot(nx, ny) / 2;
      grad_box[4] += scale * (mx * ny - my * nx);
    }
  }

 private:
  // `side` names the side that starts here: the second box's from 4 on, and odd if w moves it.
  struct Corner {
    double at[2];
    int side;
  };
  // Whatever rounding does, a cut adds at most half as many again: 4, 6, 9, 13, 19.
  static constexpr int kMostCorners = 19;

  void cut(const Corner* from, Corner* to, int axis, double sign, double line) {
    int count = 0;
    for (int i = 0; i < count_; ++i) {
      const Corner &p = from[i], &q = from[i + 1 < count_ ? i + 1 : 0];
      const double here = sign * (p.at[axis] - line), there = sign * (q.at[axis] - line);
      if (here >= 0) to[count++] = p;
      if ((here >= 0) == (there >= 0)) continue;
      Corner& crossing = to[count++];
      const int along = 1 - axis;
      crossing.at[axis] = line;
      crossing.at[along] = p.at[along] + here / (here - there) * (q.at[along] - p.at[along]);
      crossing.side = here >= 0 ? 5 - axis : p.side;
    }
    count_ = count;
  }

  Corner corners_[kMostCorners];
  int count_ = 4;
  double centre_[2], cos_, sin_;
};

enum class Overlap { iou, iof, intersection };

inline double divisor(Overlap mode, double first, double second, double shared) {
  return mode == Overlap::iou ? first + second - shared : mode == Overlap::iof ? first : 1;
}

inline double overlap(Overlap mode, const RotatedBox& a, const RotatedBox& b) {
  if (!(a.finite & b.finite)) return std::numeric_limits<double>::quiet_NaN();
  if (!a.may_meet(b)) return 0;
  const double shared = Intersection(a, b).area;
  return shared > 0 ? shared / divisor(mode, a.area, b.area, shared) : 0;
}

}  // namespace compat
