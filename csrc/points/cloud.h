// A point cloud and its tree. Points lie as columns, `[axes, points]`, so that they vectorise.
// What every search shares is compiled once, in cloud.cpp.
#pragma once

#include <cmath>
#include <limits>

#include "core/call.h"
#include "core/parallel.h"
#include "core/tree.h"

namespace compat {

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
  int64_t squares(const T* centre, int64_t begin, int64_t end, T* __restrict result) const;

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
                   T* __restrict sums) const;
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
  IndexedCloud(Cloud<T> cloud, int64_t searches, int64_t copies = INT64_MAX);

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
  [[gnu::noinline]] int64_t within_and_before(const T* centre, T limit, const int32_t& too_late,
                                              Visit visit, int64_t node = 1) const {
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
  std::array<int64_t, 3> widest_axes(const std::vector<int32_t>& points) const;
};

}  // namespace compat
