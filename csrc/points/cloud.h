// A point cloud and its tree. Points come as columns, `[batch, axes, points]`, so they vectorise.
#pragma once

#include <cmath>
#include <limits>

#include "core/call.h"
#include "core/tree.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 128;
// Fewer searches than this do not repay the building of a tree.
constexpr int64_t kSearchesForTree = 384;
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// One sample's points, of two or three axes.
template <class T>
struct Cloud {
  const T* columns;
  int64_t axes, points;

  std::array<T, 3> at(int64_t point) const {
    return {columns[point], columns[points + point], axes == 3 ? columns[2 * points + point] : 0};
  }

  // The squared distances to a block that starts at `begin`. It returns the block's length.
  int64_t squares(const T* centre, int64_t begin, int64_t end, T* __restrict result) const {
    const int64_t length = std::min(kBlock, end - begin);
    const T *x = columns + begin, *y = x + points, *z = y + (axes == 3 ? points : 0);
    const T cx = centre[0], cy = centre[1], cz = centre[axes - 1];
    for (int64_t n = 0; n < length; ++n) {
      const T flat = (x[n] - cx) * (x[n] - cx) + (y[n] - cy) * (y[n] - cy);
      result[n] = axes == 3 ? flat + (z[n] - cz) * (z[n] - cz) : flat;
    }
    return length;
  }

  // No square to a point within `bounds` is smaller, however it is rounded.
  T least_square(const T* centre, const Bounds<T, 3>& bounds) const {
    T sum = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const T at = centre[axis];
      const T gap = std::max({T(0), bounds.low[axis] - at, at - bounds.high[axis]});
      sum += gap * gap;
    }
    using Limits = std::numeric_limits<T>;
    return std::min(sum, Limits::max()) * (1 - 8 * Limits::epsilon()) - Limits::min();
  }
};

// A cloud, and a copy of it in the order of its tree.
template <class T>
struct IndexedCloud {
  Cloud<T> given, sorted;
  Tree<T, 3> tree;
  Buffer<T> columns;

  IndexedCloud(Cloud<T> cloud, int64_t searches)
      : given(cloud), sorted(cloud),
        tree(cloud.points, searches < kSearchesForTree ? cloud.points : kBlock,
             [=](int64_t point) { return Bounds<T, 3>{cloud.at(point), cloud.at(point)}; }) {
    if (tree.leaves == 1) return;
    columns = Buffer<T>(cloud.axes, cloud.points);
    sorted.columns = columns.data();
    for (int64_t axis = 0, next = 0; axis < cloud.axes; ++axis)
      for (int32_t point : tree.items) columns[next++] = cloud.columns[axis * cloud.points + point];
  }

  // Calls `visit(square, point)` for each point that is not beyond `limit`, which it may lower.
  template <class Visit>
  void within(const T* centre, const T& limit, Visit visit) const {
    const auto scan = [&](int64_t leaf) {
      T squares[kBlock];
      const int64_t end = tree.start(leaf + 1);
      for (int64_t begin = tree.start(leaf); begin < end; begin += kBlock) {
        const int64_t length = sorted.squares(centre, begin, end, squares);
        int32_t beyond = 0;
        for (int64_t n = 0; n < length; ++n) beyond += squares[n] > limit;
        for (int64_t n = 0; beyond < length && n < length; ++n)
          if (!(squares[n] > limit)) visit(squares[n], tree.items[begin + n]);
      }
    };
    tree.search([&](const auto& bounds) { return sorted.least_square(centre, bounds); },
                [&](T square) { return square <= limit; }, scan);
  }
};

}  // namespace
}  // namespace compat
