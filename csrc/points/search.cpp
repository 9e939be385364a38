// Finds the points within a ball, and the nearest points.
#include "core/call.h"
#include "core/parallel.h"
#include "points/cloud.h"

namespace compat {
namespace {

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

}  // namespace
}  // namespace compat
