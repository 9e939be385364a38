// Points in 3D boxes. Points come as columns, `[batch, 3, points]`, so that the tests vectorise.
#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "core/call.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 256;

template <class T>
struct Box {
  T x, y, bottom, size[3], cos, sin;

  explicit Box(const T* v)
      : x(v[0]), y(v[1]), bottom(v[2]), size{v[3], v[4], v[5]}, cos(std::cos(v[6])),
        sin(std::sin(v[6])) {}

  T along(T px, T py) const { return (px - x) * cos + (py - y) * sin; }
  T across(T px, T py) const { return (py - y) * cos - (px - x) * sin; }
  bool holds(T px, T py, T pz) const {
    return (pz >= bottom) & (pz <= bottom + size[2]) & (std::abs(along(px, py)) < size[0] / 2) &
           (std::abs(across(px, py)) < size[1] / 2);
  }

  // How far along x and y a point that it holds can be from its middle, with room for rounding.
  std::array<T, 2> reach() const {
    const T length = std::abs(size[0]), width = std::abs(size[1]);
    const T spare = (length + width) / 1024 + std::numeric_limits<T>::min();
    return {(length * std::abs(cos) + width * std::abs(sin)) / 2 + spare,
            (length * std::abs(sin) + width * std::abs(cos)) / 2 + spare};
  }

  // Calls `found(point)` in order for its points in [begin, end), until that returns false.
  template <class Found>
  void scan(const T* columns, int64_t stride, int64_t begin, int64_t end, Found found) const {
    const Box box = *this;
    for (; begin < end; begin += kBlock) {
      const T *px = columns + begin, *py = px + stride, *pz = py + stride;
      const int64_t length = std::min(kBlock, end - begin);
      int32_t inside[kBlock], left = 0;
      for (int64_t n = 0; n < length; ++n) left += inside[n] = box.holds(px[n], py[n], pz[n]);
      for (int64_t n = 0; left > 0; left -= inside[n++])
        if (inside[n] && !found(begin + n)) return;
    }
  }
};

template <class T>
struct Scene {
  int64_t batch, points, count;
  const T* columns;
  std::vector<Box<T>> boxes;

  Scene(const Tensor& cloud, const Tensor& values)
      : batch(cloud.sizes(3)[0]), points(cloud.shape[2]), count(values.sizes(3)[1]),
        columns(cloud.dense<T>({batch, 3, points})) {
    require(points < INT32_MAX && count < INT32_MAX, "there are too many points or boxes");
    const T* rows = values.dense<T>({batch, count, 7});
    for (int64_t box = 0; box < batch * count; ++box) boxes.emplace_back(rows + 7 * box);
  }
};

}  // namespace
}  // namespace compat
