// Finds the points of a sample that lie in the ball or the cube around a centre.
#pragma once

#include <cmath>

#include "core/parallel.h"
#include "core/tree.h"

namespace compat {
namespace {

// A ball or a cube, with its surface.
template <class T>
struct Region {
  T reach;
  bool ball;

  bool holds(T x, T y, T z) const {
    const bool in_ball = x * x + y * y + z * z <= reach * reach;
    const bool in_cube = (std::abs(x) <= reach) & (std::abs(y) <= reach) & (std::abs(z) <= reach);
    return ball ? in_ball : in_cube;
  }

  // However it is rounded, no point within `bounds` is held if this is false.
  bool may_meet(const T* centre, const Bounds<T, 3>& bounds) const {
    constexpr T kShrink = 1 - 8 * std::numeric_limits<T>::epsilon();
    T gaps[3];
    for (int axis = 0; axis < 3; ++axis)
      gaps[axis] = kShrink * std::max({T(0), bounds.low[axis] - centre[axis],
                                       centre[axis] - bounds.high[axis]});
    return holds(gaps[0], gaps[1], gaps[2]);
  }
};

// One sample's points `[points, 3]` in a tree. They are numbered from `start`.
template <class T>
class Sample {
 public:
  Sample(const T* xyz, int64_t start, int64_t points)
      : tree_(points, kLeaf,
              [rows = xyz + 3 * start](int64_t point) {
                const std::array at{rows[3 * point], rows[3 * point + 1], rows[3 * point + 2]};
                return Bounds<T, 3>{at, at};
              }),
        start_(start), points_(points), columns_(3, points),
        earliest_(2 * tree_.leaves, INT32_MAX) {
    for (int64_t place = 0; place < points; ++place)
      for (int axis = 0; axis < 3; ++axis)
        columns_[axis * points + place] = xyz[3 * (start + tree_.items[place]) + axis];
    for (int64_t leaf = 0; leaf < tree_.leaves; ++leaf)
      if (points) earliest_[tree_.leaves + leaf] = start + tree_.items[tree_.start(leaf)];
    for (int64_t node = tree_.leaves - 1; node > 0; --node)
      earliest_[node] = std::min(earliest_[2 * node], earliest_[2 * node + 1]);
  }

  // Calls `visit(point)` for the region's points, early ones tending to come first. It passes over
  // those of a node if `is_spent(bounds, earliest point)`, which keeps a crowded region quick.
  // It returns how many points it met.
  template <class IsSpent, class Visit>
  [[gnu::noinline]] int64_t search(const Region<T>& region, const T* centre,
                                   const IsSpent& is_spent, const Visit& visit,
                                   int64_t node = 1) const {
    // No bounds would rule out a centre that is not finite, though it has no neighbours.
    const auto is_finite = [](T value) { return std::isfinite(value); };
    if (node == 1 && !std::all_of(centre, centre + 3, is_finite)) return 0;
    if (node >= tree_.leaves) return scan(region, centre, node - tree_.leaves, visit);
    const int first = earliest_[2 * node + 1] < earliest_[2 * node];
    int64_t met = 0;
    for (int64_t child : {2 * node + first, 2 * node + 1 - first}) {
      const auto& bounds = tree_.nodes[child];
      if (region.may_meet(centre, bounds) && !is_spent(bounds, earliest_[child]))
        met += search(region, centre, is_spent, visit, child);
    }
    return met;
  }

 private:
  static constexpr int64_t kLeaf = 64;

  template <class Visit>
  int64_t scan(Region<T> region, const T* centre, int64_t leaf, const Visit& visit) const {
    const int64_t begin = tree_.start(leaf), length = tree_.start(leaf + 1) - begin;
    const T *x = columns_.data() + begin, *y = x + points_, *z = y + points_;
    const T cx = centre[0], cy = centre[1], cz = centre[2];
    int32_t held[kLeaf], found[kLeaf], count = 0;
    for (int64_t n = 0; n < length; ++n) held[n] = region.holds(x[n] - cx, y[n] - cy, z[n] - cz);
    for (int64_t n = 0; n < length; count += held[n++]) found[count] = tree_.items[begin + n];
    for (int32_t n = 0; n < count; ++n) visit(int32_t(start_ + found[n]));
    return length;
  }

  Tree<T, 3> tree_;
  int64_t start_, points_;
  Buffer<T> columns_;
  std::vector<int32_t> earliest_;
};

// Lists the first points of a region in their own order, with memory that it keeps between calls.
class FirstPoints {
 public:
  const std::vector<int32_t>& found() const { return found_; }

  // Returns how many points it met.
  template <class T>
  int64_t search(const Sample<T>& sample, const Region<T>& region, const T* centre, int64_t most) {
    int32_t last = INT32_MAX;
    found_.clear();
    const int64_t met = sample.search(
        region, centre, [&](const auto&, int32_t earliest) { return earliest > last; },
        [&](int32_t point) {
          if (point > last) return;
          found_.push_back(point);
          if (int64_t(found_.size()) < 2 * most) return;
          keep_first(most);
          last = found_.back();
        });
    keep_first(most);
    return met;
  }

 private:
  // Where the points are many for their range, marking them in a bitmap is the quickest sort.
  [[gnu::noinline]] void keep_first(int64_t most) {
    if (found_.empty()) return;
    int32_t low = INT32_MAX, high = 0;
    for (int32_t point : found_) low = std::min(low, point), high = std::max(high, point);
    const size_t words = (high - low) / 64 + 1;
    if (words > 16 * found_.size()) {
      std::sort(found_.begin(), found_.end());
    } else {
      marks_.assign(words, 0);
      for (int32_t point : found_)
        marks_[(point - low) >> 6] |= uint64_t{1} << ((point - low) & 63);
      int32_t* next = found_.data();
      for (size_t word = 0; word < words; ++word)
        for (uint64_t bits = marks_[word]; bits; bits &= bits - 1)
          *next++ = low + 64 * word + __builtin_ctzll(bits);
    }
    found_.resize(std::min<int64_t>(found_.size(), most));
  }

  std::vector<int32_t> found_;
  std::vector<uint64_t> marks_;
};

}  // namespace
}  // namespace compat
