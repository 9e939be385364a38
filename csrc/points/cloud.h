// A point cloud and its tree. Points lie as columns, `[axes, points]`, so that they vectorise.
#pragma once

#include <cmath>
#include <limits>

#include "core/call.h"
#include "core/parallel.h"
#include "core/tree.h"
#include "points/copies.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 128;
// Fewer searches than this do not repay the building of a tree.
constexpr int64_t kSearchesForTree = 384;
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// One sample's points, of any number of axes.
template <class T>
struct Cloud {
  const T* columns;
  int64_t axes, points;
  // The three axes that a tree's bounds follow, in rising order, as far as the cloud has them.
  std::array<int64_t, 3> bounded{0, 1, 2};

  T value(int64_t point, int64_t axis) const { return columns[axis * points + point]; }

  std::array<T, 3> at(int64_t point) const {
    std::array<T, 3> place{};
    for (int64_t n = 0; n < std::min<int64_t>(axes, 3); ++n) place[n] = value(point, bounded[n]);
    return place;
  }

  // The squared distances to a block that starts at `begin`. It returns the block's length.
  int64_t squares(const T* centre, int64_t begin, int64_t end, T* __restrict result) const {
    const int64_t length = std::min(kBlock, end - begin);
    int64_t axis = (axes - 1) % 3 + 1;
    if (axis == 3) add_squares<3, true>(centre, 0, begin, length, result);
    if (axis == 2) add_squares<2, true>(centre, 0, begin, length, result);
    if (axis == 1) add_squares<1, true>(centre, 0, begin, length, result);
    for (; axis < axes; axis += 3) add_squares<3, false>(centre, axis, begin, length, result);
    return length;
  }

  // No square to a point within `bounds` is smaller, however it is rounded.
  T least_square(const T* centre, const Bounds<T, 3>& bounds) const {
    T sum = 0;
    for (int64_t n = 0; n < std::min<int64_t>(axes, 3); ++n) {
      const T at = centre[bounded[n]];
      const T gap = std::max({T(0), bounds.low[n] - at, at - bounds.high[n]});
      sum += gap * gap;
    }
    using Limits = std::numeric_limits<T>;
    return std::min(sum, Limits::max()) * (1 - 8 * Limits::epsilon()) - Limits::min();
  }

 private:
  // Adds the squares along `Count` axes from `axis` on. The first axes have nothing to add to.
  template <int Count, bool AreFirst>
  void add_squares(const T* centre, int64_t axis, int64_t begin, int64_t length,
                   T* __restrict sums) const {
    const T* first = columns + axis * points + begin;
    T to[Count];
    std::copy_n(centre + axis, Count, to);
    for (int64_t n = 0; n < length; ++n) {
      T sum = (first[n] - to[0]) * (first[n] - to[0]);
      if (!AreFirst) sum += sums[n];
      for (int next = 1; next < Count; ++next) {
        const T offset = first[next * points + n] - to[next];
        sum += offset * offset;
      }
      sums[n] = sum;
    }
  }
};

// A cloud, and a copy of it in the order of its tree, whose items are rows of the given cloud.
template <class T>
struct IndexedCloud {
  Cloud<T> given, sorted;
  Tree<T, 3> tree;
  Buffer<T> columns;
  std::vector<int32_t> lowest;  // Each node's lowest point, unless no tree was built.

  // Of equal points, the tree holds only the first `copies`. The lower point wins every tie, so a
  // search for that many never takes a later one.
  IndexedCloud(Cloud<T> cloud, int64_t searches, int64_t copies = INT64_MAX)
      : given(cloud), sorted(cloud),
        tree(cloud.points, cloud.points, [](int64_t) { return Bounds<T, 3>{}; }) {
    if (!repays_a_tree(cloud.points, searches)) return;
    const auto value = [&](int64_t point, int64_t axis) { return given.value(point, axis); };
    const auto kept = leading_copies(first_copies(given.points, given.axes, value), copies);
    if (given.axes > 3) given.bounded = sorted.bounded = widest_axes(kept);
    tree = Tree<T, 3>(kept.size(), kBlock, [&](int64_t item) {
      return Bounds<T, 3>{given.at(kept[item]), given.at(kept[item])};
    });
    for (int32_t& item : tree.items) item = kept[item];
    sorted.points = kept.size();
    columns = Buffer<T>(sorted.axes, sorted.points);
    sorted.columns = columns.data();
    for (int64_t axis = 0, next = 0; axis < given.axes; ++axis)
      for (int32_t point : tree.items) columns[next++] = given.value(point, axis);
    lowest.resize(2 * tree.leaves);
    for (int64_t node = 2 * tree.leaves - 1; node > 0; --node)
      lowest[node] = node >= tree.leaves ? tree.items[tree.start(node - tree.leaves)]
                                         : std::min(lowest[2 * node], lowest[2 * node + 1]);
  }

  static bool repays_a_tree(int64_t points, int64_t searches) {
    return points > kBlock && searches >= kSearchesForTree;
  }

  // Calls `visit(square, point)` for each point from place `first` to `end` of the tree that is not
  // beyond `limit`, which it may lower. It returns how many points it met.
  template <class Visit>
  int64_t scan(int64_t first, int64_t end, const T* centre, const T& limit, Visit visit) const {
    T squares[kBlock];
    for (int64_t begin = first; begin < end; begin += kBlock) {
      const int64_t length = sorted.squares(centre, begin, end, squares);
      int32_t beyond = 0;
      for (int64_t n = 0; n < length; ++n) beyond += squares[n] > limit;
      for (int64_t n = 0; beyond < length && n < length; ++n)
        if (!(squares[n] > limit)) visit(squares[n], tree.items[begin + n]);
    }
    return end - first;
  }

  // Does so for the whole cloud, the nearest leaves first.
  template <class Visit>
  int64_t within(const T* centre, const T& limit, Visit visit) const {
    int64_t met = 0;
    tree.search([&](const auto& bounds) { return sorted.least_square(centre, bounds); },
                [&](T square) { return square <= limit; },
                [&](int64_t leaf) {
                  met += scan(tree.start(leaf), tree.start(leaf + 1), centre, limit, visit);
                });
    return met;
  }

  // The same, but the leaves with the lowest points first. It may pass over the points from
  // `too_late` on, which `visit` may lower.
  template <class Visit>
  int64_t within_and_before(const T* centre, T limit, const int32_t& too_late, Visit visit,
                            int64_t node = 1) const {
    if (node >= tree.leaves) {
      const int32_t* items = tree.items.data();
      const int64_t first = tree.start(node - tree.leaves);
      int64_t end = tree.start(node - tree.leaves + 1);
      if (too_late < INT32_MAX) end = std::lower_bound(items + first, items + end, too_late) - items;
      return scan(first, end, centre, limit, visit);
    }
    const int64_t earlier = 2 * node + (lowest[2 * node + 1] < lowest[2 * node]);
    int64_t met = 0;
    for (int64_t child : {earlier, earlier ^ 1})
      if (lowest[child] < too_late && sorted.least_square(centre, tree.nodes[child]) <= limit)
        met += within_and_before(centre, limit, too_late, visit, child);
    return met;
  }

 private:
  // The three axes along which these points vary most.
  std::array<int64_t, 3> widest_axes(const std::vector<int32_t>& points) const {
    std::vector<std::pair<double, int64_t>> spreads;
    for (int64_t axis = 0; axis < given.axes; ++axis) {
      double spread = 0;
      for (size_t n = 0, half = points.size() / 2; n < half; ++n) {
        const double step = given.value(points[n], axis) - given.value(points[n + half], axis);
        spread += std::isfinite(step) ? std::abs(step) : 0;
      }
      spreads.emplace_back(-spread, axis);
    }
    std::sort(spreads.begin(), spreads.end());
    std::array axes{spreads[0].second, spreads[1].second, spreads[2].second};
    std::sort(axes.begin(), axes.end());
    return axes;
  }
};

}  // namespace
}  // namespace compat
