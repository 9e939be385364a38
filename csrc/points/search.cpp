// Finds the points within a ball, and the nearest points. The last output of each kernel is how
// many pairs it compared, by which the tests hold it to its work.
#include "core/call.h"
#include "points/centres.h"

namespace compat {
namespace {

using Counts = std::optional<Tensor>;

// Outputs `wanted` values for each centre.
template <class T>
T* output_for(Call& call, const Tensor& centres, int64_t wanted) {
  require(0 < wanted && wanted <= INT32_MAX, "a count is out of range");
  Ints shape = centres.shape;
  shape.back() = wanted;
  return call.output<T>(shape);
}

// The squared distances that lie in a ball: those in [low, high), and 0.
template <class T>
struct Ball {
  T low, high;

  bool holds(T square) const { return (square < high) & ((square >= low) | (square == 0)); }
};

// Finds the first `wanted` points of a ball.
template <class T>
struct FirstInBall {
  Ball<T> ball;
  size_t wanted;
  std::vector<int32_t> found{};

  int64_t search(const IndexedCloud<T>& cloud, const T* centre) {
    found.clear();
    // A crowded ball fills soonest from the points in their own order.
    const int64_t points = cloud.given.points;
    int64_t begin = 0;
    for (; begin < points && found.size() < wanted; begin += kBlock) {
      if (!cloud.lowest.empty() && size_t(begin) >= kBlock * (1 + 2 * found.size())) break;
      T squares[kBlock];
      const int64_t length = cloud.given.squares(centre, begin, points, squares);
      int32_t near = 0;
      for (int64_t n = 0; n < length; ++n) near += squares[n] < ball.high;
      for (int64_t n = 0; near && n < length && found.size() < wanted; ++n)
        if (ball.holds(squares[n])) found.push_back(begin + n);
    }
    if (begin >= points || found.size() == wanted) return std::min(begin, points);
    int32_t too_late = INT32_MAX;
    const auto keep_the_first = [&] {
      std::nth_element(found.begin(), found.begin() + wanted - 1, found.end());
      found.resize(wanted);
      too_late = found.back();
    };
    const auto visit = [&](T square, int32_t point) {
      if (point < begin || point >= too_late || !ball.holds(square)) return;
      found.push_back(point);
      if (found.size() == 2 * wanted) keep_the_first();
    };
    const int64_t met = cloud.within_and_before(centre, ball.high, too_late, visit);
    if (found.size() > wanted) keep_the_first();
    std::sort(found.begin(), found.end());
    return begin + met;
  }
};

// Outputs the first points whose squared distances lie in [low, high), or are 0. With `as_rows`
// they are rows of the stack, padded with -1. Otherwise they count from their sample's start, and
// the first is the padding. Such a row without any has zeros, which in a stack follow a -1.
void ball_query(Call& call, const Tensor& xyz, const Tensor& places, const Counts& point_counts,
                const Counts& centre_counts, double low, double high, int64_t wanted, bool as_rows) {
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const Stack<T> points(xyz, point_counts), centres(places, centre_counts);
    int32_t* output = output_for<int32_t>(call, places, wanted);
    auto search = [&, first = FirstInBall<T>{{T(low), T(high)}, size_t(wanted)}](
                      const IndexedCloud<T>& cloud, int64_t start, int64_t row) mutable {
      const int64_t met = first.search(cloud, centres.row(row));
      int32_t *const slots = output + row * wanted, *next = slots;
      for (int32_t point : first.found) *next++ = as_rows ? start + point : point;
      std::fill(next, slots + wanted, as_rows ? -1 : first.found.empty() ? 0 : first.found[0]);
      if (point_counts && first.found.empty()) slots[0] = -1;
      return met;
    };
    const auto repeat = [&](int64_t from, int64_t to) {
      std::copy_n(output + from * wanted, wanted, output + to * wanted);
    };
    const int64_t pairs = for_each_centre(call, points, centres, wanted, search, repeat);
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(ball_query);

// Finds the `wanted` nearest points, nearest first, and of equals the lower. NaN is infinity.
template <class T>
struct Nearest {
  using Entry = std::pair<T, int32_t>;
  // Up to this many stay in order, which is quicker than a heap.
  static constexpr size_t kMostInOrder = 48;
  size_t wanted;
  std::vector<Entry> best{};

  int64_t search(const IndexedCloud<T>& cloud, const T* centre) {
    T limit = kInfinity<T>;
    best.clear();
    const int64_t met = cloud.within(centre, limit, [&](T square, int32_t point) {
      const Entry entry{std::isnan(square) ? kInfinity<T> : square, point};
      const T worst = wanted <= kMostInOrder ? put_in_order(entry) : put_in_heap(entry);
      if (best.size() == wanted) limit = worst;
    });
    if (wanted > kMostInOrder) std::sort_heap(best.begin(), best.end());
    return met;
  }

 private:
  // Each of these returns the largest square that is then held.
  T put_in_order(Entry entry) {
    if (best.size() < wanted) {
      best.push_back(entry);
    } else if (best.back() < entry) {
      return best.back().first;
    }
    Entry *const first = best.data(), *hole = &best.back();
    for (; hole > first && entry.first < hole[-1].first; --hole) *hole = hole[-1];
    for (; hole > first && entry < hole[-1]; --hole) *hole = hole[-1];
    *hole = entry;
    return best.back().first;
  }

  T put_in_heap(Entry entry) {
    if (best.size() == wanted) {
      if (best.front() < entry) return best.front().first;
      std::pop_heap(best.begin(), best.end());
      best.pop_back();
    }
    best.push_back(entry);
    std::push_heap(best.begin(), best.end());
    return best.front().first;
  }
};

// For a batch, outputs each centre's nearest points, padded with 0. For a stack, it outputs their
// rows, with -1 for each that is missing or infinitely far, and their squared distances.
void nearest_points(Call& call, const Tensor& xyz, const Tensor& places, const Counts& point_counts,
                    const Counts& centre_counts, int64_t wanted) {
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const Stack<T> points(xyz, point_counts), centres(places, centre_counts);
    int32_t* output = output_for<int32_t>(call, places, wanted);
    T* squares = point_counts ? output_for<T>(call, places, wanted) : nullptr;
    auto search = [&, nearest = Nearest<T>{size_t(wanted)}](const IndexedCloud<T>& cloud,
                                                            int64_t start, int64_t row) mutable {
      const int64_t met = nearest.search(cloud, centres.row(row));
      nearest.best.resize(wanted, {kInfinity<T>, 0});
      int64_t slot = row * wanted;
      for (const auto& [square, point] : nearest.best) {
        if (squares) squares[slot] = square;
        output[slot++] = !squares ? point : square < kInfinity<T> ? start + point : -1;
      }
      return met;
    };
    const auto repeat = [&](int64_t from, int64_t to) {
      std::copy_n(output + from * wanted, wanted, output + to * wanted);
      if (squares) std::copy_n(squares + from * wanted, wanted, squares + to * wanted);
    };
    const int64_t pairs = for_each_centre(call, points, centres, wanted, search, repeat);
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(nearest_points);

}  // namespace
}  // namespace compat
