// Searches among points, which come as columns, `[batch, axes, points]`, so that they vectorise.
#include <cmath>
#include <limits>

#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 128;
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// One sample's points, of two or three axes.
template <class T>
struct Cloud {
  const T* columns;
  int64_t axes, points;

  // The squared distances to the block that starts at `begin`. It returns the block's length.
  int64_t squares(const T* centre, int64_t begin, T* __restrict result) const {
    const int64_t length = std::min(kBlock, points - begin);
    const T *x = columns + begin, *y = x + points, *z = y + (axes == 3 ? points : 0);
    const T cx = centre[0], cy = centre[1], cz = centre[axes - 1];
    for (int64_t n = 0; n < length; ++n) {
      const T flat = (x[n] - cx) * (x[n] - cx) + (y[n] - cy) * (y[n] - cy);
      result[n] = axes == 3 ? flat + (z[n] - cz) * (z[n] - cz) : flat;
    }
    return length;
  }
};

template <class T>
bool any_below(const T* values, int64_t length, T limit) {
  int32_t count = 0;
  for (int64_t n = 0; n < length; ++n) count += values[n] < limit;
  return count;
}

// Outputs `[batch, centres, wanted]`. `search(cloud, centre, row)` fills a row of zeros.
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
  parallel_rows(call.threads, batch * count, points + wanted, [&](int64_t begin, int64_t end) {
    std::fill(output + begin * wanted, output + end * wanted, 0);
    for (int64_t row = begin; row < end; ++row)
      search(Cloud<T>{values + row / count * axes * points, axes, points}, places + row * axes,
             output + row * wanted);
  });
}

void ball_query(Call& call, const Tensor& columns, const Tensor& centres, double min_radius,
                double max_radius, int64_t wanted) {
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const T low = T(min_radius) * T(min_radius), high = T(max_radius) * T(max_radius);
    auto search = [&](Cloud<T> cloud, const T* centre, int32_t* row) {
      T squares[kBlock];
      int64_t found = 0;
      for (int64_t begin = 0; begin < cloud.points && found < wanted; begin += kBlock) {
        const int64_t length = cloud.squares(centre, begin, squares);
        if (!any_below(squares, length, high)) continue;
        for (int64_t n = 0; n < length && found < wanted; ++n)
          if (squares[n] < high && (squares[n] >= low || squares[n] == 0)) row[found++] = begin + n;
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
    auto search = [&](Cloud<T> cloud, const T* centre, int32_t* row) {
      std::vector<T> best(std::min(wanted, cloud.points));
      T squares[kBlock];
      int64_t found = 0;
      for (int64_t begin = 0; begin < cloud.points; begin += kBlock) {
        const int64_t length = cloud.squares(centre, begin, squares);
        if (found == wanted && !any_below(squares, length, best.back())) continue;
        for (int64_t n = 0; n < length; ++n) {
          if (found == wanted && !(squares[n] < best.back())) continue;
          const T square = std::isnan(squares[n]) ? kInfinity<T> : squares[n];
          int64_t slot = found < wanted ? found++ : wanted - 1;
          for (; slot > 0 && square < best[slot - 1]; --slot)
            best[slot] = best[slot - 1], row[slot] = row[slot - 1];
          best[slot] = square, row[slot] = begin + n;
        }
      }
    };
    for_each_centre<T>(call, columns, centres, wanted, search);
  });
}
EXPORT(nearest_points);

// `gaps` starts at minus infinity for a point that may not be chosen, and at infinity for the rest.
// `distances(last, begin, scratch)` points to those from the last choice to a block.
template <class T, class Distances>
void choose_furthest(T* gaps, int64_t points, int32_t* chosen, int64_t wanted,
                     Distances distances) {
  T scratch[kBlock];
  chosen[0] = 0;
  for (int64_t step = 1; step < wanted; ++step) {
    T widest = -kInfinity<T>;
    int64_t place = 0;
    for (int64_t begin = 0; begin < points; begin += kBlock) {
      const int64_t length = std::min(kBlock, points - begin);
      const T* fresh = distances(chosen[step - 1], begin, scratch);
      T* block = gaps + begin;
      int32_t wider = 0;
      for (int64_t n = 0; n < length; ++n) {
        const T gap = fresh[n] < block[n] ? fresh[n] : block[n];
        block[n] = gap;
        wider += gap > widest;
      }
      for (int64_t n = 0; wider && n < length; ++n)
        if (block[n] > widest) widest = block[n], place = begin + n;
    }
    chosen[step] = place;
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
      Buffer<T> gaps(points);
      for (int64_t n = 0; n < points; ++n) {
        const bool usable = is_table ? std::isfinite(own[n * points + n])
                                     : std::isfinite(own[n]) && std::isfinite(own[points + n]) &&
                                           std::isfinite(own[2 * points + n]);
        gaps[n] = usable ? kInfinity<T> : -kInfinity<T>;
      }
      auto distances = [&](int64_t last, int64_t begin, T* scratch) -> const T* {
        if (is_table) return own + last * points + begin;
        const T centre[] = {own[last], own[points + last], own[2 * points + last]};
        Cloud<T>{own, 3, points}.squares(centre, begin, scratch);
        return scratch;
      };
      choose_furthest(gaps.data(), points, output + sample * wanted, wanted, distances);
    });
  });
}
EXPORT(furthest_points);

}  // namespace
}  // namespace compat
