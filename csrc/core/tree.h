// A tree of bounding boxes over points or boxes, so that a search need not meet every one of them.
// Its recursions are never inlined, or GCC would copy the leaves' loops dozens of times.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

namespace compat {

template <class T, int Axes>
struct Bounds {
  std::array<T, Axes> low, high;

  static Bounds of_nothing() {
    Bounds bounds;
    bounds.low.fill(std::numeric_limits<T>::infinity());
    bounds.high.fill(-std::numeric_limits<T>::infinity());
    return bounds;
  }

  // NaN is left out.
  void include(const Bounds& other) {
    for (int axis = 0; axis < Axes; ++axis) {
      low[axis] = std::min(low[axis], other.low[axis]);
      high[axis] = std::max(high[axis], other.high[axis]);
    }
  }

  bool meets(const Bounds& other) const {
    bool met = true;
    for (int axis = 0; axis < Axes; ++axis)
      met &= (low[axis] <= other.high[axis]) & (other.low[axis] <= high[axis]);
    return met;
  }
};

// The items are halved along their widest axis until no leaf has over `most`. Node 1 is the root,
// node n has the children 2n and 2n + 1, and the last half of the nodes are the leaves.
template <class T, int Axes>
class Tree {
 public:
  using Box = Bounds<T, Axes>;
  int64_t leaves = 1;
  std::vector<int32_t> items;  // Leaf by leaf, and rising within each.
  std::vector<Box> nodes;      // A tree of one leaf has none.

  template <class BoundsOf>
  Tree(int64_t count, int64_t most, BoundsOf bounds_of) : items(count) {
    std::iota(items.begin(), items.end(), 0);
    while (leaves * most < count) leaves *= 2;
    if (leaves == 1) return;
    std::vector<Corner> corners(count);
    for (int32_t item : items) {
      corners[item] = {bounds_of(item).low, item};
      for (T& value : corners[item].at) value = value == value ? value : T(0);
    }
    halve(corners.data(), 0, leaves);
    nodes.assign(2 * leaves, Box::of_nothing());
    for (int64_t leaf = 0; leaf < leaves; ++leaf)
      for (int64_t place = start(leaf); place < start(leaf + 1); ++place)
        nodes[leaves + leaf].include(bounds_of(items[place] = corners[place].item));
    for (int64_t node = 2 * leaves - 1; node > 1; --node) nodes[node / 2].include(nodes[node]);
  }

  int64_t start(int64_t leaf) const { return int64_t(items.size()) * leaf / leaves; }

  // Calls `visit(leaf)` where `is_near(gap(bounds))` holds on the way down, smaller gaps first.
  template <class Gap, class IsNear, class Visit>
  [[gnu::noinline]] void search(const Gap& gap, const IsNear& is_near, const Visit& visit,
                                int64_t node = 1) const {
    if (node >= leaves) return visit(node - leaves);
    const std::array gaps{gap(nodes[2 * node]), gap(nodes[2 * node + 1])};
    const int first = gaps[1] < gaps[0];
    for (int child : {first, 1 - first})
      if (is_near(gaps[child])) search(gap, is_near, visit, 2 * node + child);
  }

 private:
  struct Corner {
    std::array<T, Axes> at;
    int32_t item;
  };

  // It is in tree.cpp, for float and double on two and three axes.
  void halve(Corner* corners, int64_t first_leaf, int64_t count) const;
};

// An item and its value. The larger value is better, and of equals the lower item.
template <class T>
struct Entrant {
  T value = -std::numeric_limits<T>::infinity();
  int64_t item = INT64_MAX;

  bool beats(const Entrant& other) const {
    return value > other.value || (value == other.value && item < other.item);
  }
};

// The best item of a tree whose items' values change in one region at a time.
template <class T, int Axes>
class Tournament {
 public:
  explicit Tournament(const Tree<T, Axes>& tree) : tree_(tree), best_(2 * tree.leaves) {}

  // `play(leaf)` gives a leaf's best anew, wherever `changes(bounds, their best)` holds.
  template <class Changes, class Play>
  [[gnu::noinline]] Entrant<T> replay(const Changes& changes, const Play& play, int64_t node = 1) {
    if (node > 1 && !changes(tree_.nodes[node], best_[node])) return best_[node];
    if (node >= tree_.leaves) return best_[node] = play(node - tree_.leaves);
    const auto left = replay(changes, play, 2 * node), right = replay(changes, play, 2 * node + 1);
    return best_[node] = right.beats(left) ? right : left;
  }

 private:
  const Tree<T, Axes>& tree_;
  std::vector<Entrant<T>> best_;
};

}  // namespace compat
