// Searches among points, which come as columns, `[batch, axes, points]`, so that they vectorise.
#include <cmath>
#include <limits>

#include "core/call.h"
#include "core/parallel.h"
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

// Outputs `[batch, centres, wanted]`. `search(cloud, centre, row)` fills a row of zeros, and each
// task has its own copy of it.
template <class T, class Search>
void for_each_centre(Call& call, const Tensor& columns, const Tensor& centres, int64_t wanted,
                     Search search) {
  const int64_t batch = columns.sizes(3)[0], axes = columns.shape[1], points = columns.shape[2];
  const int64_t count = centres.sizes(3)[1];
  require(axes == 2 || axes == 3, "points must have two or three axes");
  require(wanted > 0 && points <= INT32_MAX, "a count is out of range");
  const T* values = columns.dense<T>({batch, axes, points});
  const T* places = centres.dense<T>({batch, count, axes});
  int32_t* output = call.output<int32_t>({batch, count, wanted});
  std::vector<std::optional<IndexedCloud<T>>> clouds(count ? batch : 0);
  parallel_rows(call.threads, clouds.size(), points + 1, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample)
      clouds[sample].emplace(Cloud<T>{values + sample * axes * points, axes, points}, count);
  });
  const int64_t work = std::min(points, 8 * kBlock) + wanted;
  parallel_rows(call.threads, batch * count, work, [&](int64_t begin, int64_t end) {
    Search own = search;
    std::fill(output + begin * wanted, output + end * wanted, 0);
    for (int64_t row = begin; row < end; ++row)
      own(*clouds[row / count], places + row * axes, output + row * wanted);
  });
}

void ball_query(Call& call, const Tensor& columns, const Tensor& centres, double min_radius,
                double max_radius, int64_t wanted) {
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const T low = T(min_radius) * T(min_radius), high = T(max_radius) * T(max_radius);
    const auto holds = [=](T square) { return (square < high) & ((square >= low) | (square == 0)); };
    auto search = [&, rest = std::vector<int32_t>()](const IndexedCloud<T>& cloud,
                                                           const T* centre, int32_t* row) mutable {
      // A crowded ball fills soonest from the points in their own order.
      const int64_t points = cloud.given.points;
      int64_t found = 0, begin = 0;
      for (; begin < points && found < wanted; begin += kBlock) {
        if (cloud.tree.leaves > 1 && begin >= kBlock * (2 + 2 * found)) break;
        T squares[kBlock];
        const int64_t length = cloud.given.squares(centre, begin, points, squares);
        int32_t near = 0;
        for (int64_t n = 0; n < length; ++n) near += squares[n] < high;
        for (int64_t n = 0; near && n < length && found < wanted; ++n)
          if (holds(squares[n])) row[found++] = begin + n;
      }
      if (begin < points && found < wanted) {
        rest.clear();
        cloud.within(centre, high, [&](T square, int32_t point) {
          if (point >= begin && holds(square)) rest.push_back(point);
        });
        found = std::partial_sort_copy(rest.begin(), rest.end(), row + found, row + wanted) - row;
      }
      std::fill(row + found, row + wanted, int32_t(row[0]));
    };
    for_each_centre<T>(call, columns, centres, wanted, search);
  });
}
EXPORT(ball_query);

// Nearest first, of equals the lower index first, and padded with 0. NaN counts as infinity.
void nearest_points(Call& call, const Tensor& columns, const Tensor& centres, int64_t wanted) {
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    auto search = [&, best = std::vector<std::pair<T, int32_t>>()](
                            const IndexedCloud<T>& cloud, const T* centre, int32_t* row) mutable {
      T limit = kInfinity<T>;
      best.clear();
      cloud.within(centre, limit, [&](T square, int32_t point) {
        const std::pair entry{std::isnan(square) ? kInfinity<T> : square, point};
        if (int64_t(best.size()) < wanted) {
          best.push_back(entry);
        } else {
          if (best.front() < entry) return;
          std::pop_heap(best.begin(), best.end());
          best.back() = entry;
        }
        std::push_heap(best.begin(), best.end());
        if (int64_t(best.size()) == wanted) limit = best.front().first;
      });
      std::sort_heap(best.begin(), best.end());
      for (const auto& entry : best) *row++ = entry.second;
    };
    for_each_centre<T>(call, columns, centres, wanted, search);
  });
}
EXPORT(nearest_points);

// Lowers each point's gap to its `fresh` distance, and notes the first that beats `widest`. A gap
// starts at minus infinity for a point that may not be chosen, and at infinity for the rest.
template <class T>
void narrow_gaps(T* gaps, int64_t begin, int64_t length, const T* fresh, Entrant<T>& widest) {
  T* block = gaps + begin;
  int32_t wider = 0;
  for (int64_t n = 0; n < length; ++n) {
    const T gap = fresh[n] < block[n] ? fresh[n] : block[n];
    block[n] = gap;
    wider += gap > widest.value;
  }
  for (int64_t n = 0; wider && n < length; ++n)
    if (block[n] > widest.value) widest = {block[n], begin + n};
}

template <class T>
void furthest_by_table(const T* table, int64_t points, int32_t* chosen, int64_t wanted) {
  Buffer<T> gaps(points);
  for (int64_t n = 0; n < points; ++n)
    gaps[n] = std::isfinite(table[n * points + n]) ? kInfinity<T> : -kInfinity<T>;
  for (int64_t step = 1; step < wanted; ++step) {
    Entrant<T> widest{-kInfinity<T>, 0};
    const T* row = table + chosen[step - 1] * points;
    for (int64_t begin = 0; begin < points; begin += kBlock)
      narrow_gaps(gaps.data(), begin, std::min(kBlock, points - begin), row + begin, widest);
    chosen[step] = widest.item;
  }
}

template <class T>
void furthest_in_cloud(const IndexedCloud<T>& cloud, int32_t* chosen, int64_t wanted) {
  const Tree<T, 3>& tree = cloud.tree;
  Buffer<T> gaps(cloud.sorted.points);
  for (int64_t n = 0; n < cloud.sorted.points; ++n) {
    const auto [x, y, z] = cloud.sorted.at(n);
    const bool usable = std::isfinite(x) && std::isfinite(y) && std::isfinite(z);
    gaps[n] = usable ? kInfinity<T> : -kInfinity<T>;
  }
  Tournament<T, 3> tournament(tree);
  for (int64_t step = 1; step < wanted; ++step) {
    const auto last = cloud.given.at(chosen[step - 1]);
    const auto narrows = [&](const auto& bounds, const Entrant<T>& widest) {
      return step == 1 || cloud.sorted.least_square(last.data(), bounds) < widest.value;
    };
    const auto narrow = [&](int64_t leaf) {
      Entrant<T> widest{-kInfinity<T>, tree.start(leaf)};
      T squares[kBlock];
      const int64_t end = tree.start(leaf + 1);
      for (int64_t begin = tree.start(leaf); begin < end; begin += kBlock) {
        const int64_t length = cloud.sorted.squares(last.data(), begin, end, squares);
        narrow_gaps(gaps.data(), begin, length, squares, widest);
      }
      return Entrant<T>{widest.value, tree.items[widest.item]};
    };
    chosen[step] = tournament.replay(narrows, narrow).item;
  }
}

// `values` holds columns, or with `is_table` the distances `[batch, points, points]`.
void furthest_points(Call& call, const Tensor& values, bool is_table, int64_t wanted) {
  const int64_t batch = values.sizes(3)[0], points = values.shape[2], rows = is_table ? points : 3;
  require(wanted >= 0 && points <= INT32_MAX, "a count is out of range");
  require(points || !wanted || !batch, "there is no point to choose");
  with_wide_float(values.dtype, [&](auto type) {
    using T = decltype(type);
    const T* all = values.dense<T>({batch, rows, points});
    int32_t* output = call.output<int32_t>({batch, wanted});
    parallel_for(call.threads, wanted ? batch : 0, [&](int64_t sample) {
      const T* own = all + sample * rows * points;
      int32_t* chosen = output + sample * wanted;
      chosen[0] = 0;
      if (is_table) return furthest_by_table(own, points, chosen, wanted);
      furthest_in_cloud(IndexedCloud<T>({own, 3, points}, wanted), chosen, wanted);
    });
  });
}
EXPORT(furthest_points);

}  // namespace
}  // namespace compat
