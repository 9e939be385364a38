// Furthest-point sampling.
#include "core/call.h"
#include "core/parallel.h"
#include "points/stack.h"

namespace compat {
namespace {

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
  WorkMeter meter;
  for (int64_t step = 1; step < wanted; ++step) {
    meter.add(points);
    Entrant<T> widest{-kInfinity<T>, 0};
    const T* row = table + chosen[step - 1] * points;
    for (int64_t begin = 0; begin < points; begin += kBlock)
      narrow_gaps(gaps.data(), begin, std::min(kBlock, points - begin), row + begin, widest);
    chosen[step] = widest.item;
  }
}

// Returns how many pairs it compared. `rows` has the given cloud's points, one after another.
template <class T>
int64_t furthest_in_cloud(const IndexedCloud<T>& cloud, const T* rows, int32_t* chosen,
                          int64_t wanted) {
  const Tree<T, 3>& tree = cloud.tree;
  const Cloud<T>& sorted = cloud.sorted;
  std::vector<T> gaps(sorted.points, kInfinity<T>);
  for (int64_t axis = 0; axis < sorted.axes; ++axis)
    for (int64_t n = 0; n < sorted.points; ++n)
      gaps[n] = std::isfinite(sorted.value(n, axis)) ? gaps[n] : -kInfinity<T>;
  Tournament<T, 3> tournament(tree);
  int64_t met = 0;
  WorkMeter meter;
  for (int64_t step = 1; step < wanted; ++step) {
    meter.add(sorted.points * sorted.axes);
    const T* last = rows + chosen[step - 1] * sorted.axes;
    const auto narrows = [&](const auto& bounds, const Entrant<T>& widest) {
      return step == 1 || sorted.least_square(last, bounds) < widest.value;
    };
    const auto narrow = [&](int64_t leaf) {
      Entrant<T> widest{-kInfinity<T>, tree.start(leaf)};
      T squares[kBlock];
      const int64_t end = tree.start(leaf + 1);
      for (int64_t begin = tree.start(leaf); begin < end; begin += kBlock) {
        const int64_t length = sorted.squares(last, begin, end, squares);
        narrow_gaps(gaps.data(), begin, length, squares, widest);
        met += length;
      }
      return Entrant<T>{widest.value, tree.items[widest.item]};
    };
    chosen[step] = tournament.replay(narrows, narrow).item;
  }
  return met;
}

// Outputs `wanted` choices for each cloud of a batch, or rows of a stack, `pick_counts` for each
// sample. Then it outputs how many pairs it compared, by which the tests hold it to its work.
void furthest_points(Call& call, const Tensor& xyz, const std::optional<Tensor>& point_counts,
                     const std::optional<Tensor>& pick_counts, int64_t wanted) {
  require(wanted >= 0 && point_counts.has_value() == pick_counts.has_value(), "a count is wrong");
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const Stack<T> points(xyz, point_counts);
    const int64_t batch = points.samples();
    Ints firsts = pick_counts ? starts_from(*pick_counts, INT64_MAX) : Ints{0};
    int32_t* output = call.output<int32_t>(pick_counts ? Ints{firsts.back()} : Ints{batch, wanted});
    while (!pick_counts && int64_t(firsts.size()) <= batch) firsts.push_back(firsts.back() + wanted);
    require(int64_t(firsts.size()) == batch + 1, "the counts do not match");
    Buffer<T> columns(points.rows(), points.axes);
    std::atomic<int64_t> pairs{0};
    parallel_for(call.threads, batch, [&](int64_t sample) {
      const int64_t picks = firsts[sample + 1] - firsts[sample], start = points.starts[sample];
      if (!picks) return;
      require(points.size(sample), "there is no point to choose");
      int32_t* chosen = output + firsts[sample];
      chosen[0] = 0;
      const IndexedCloud<T> cloud(points.cloud(sample, columns.data()), picks, 1);
      pairs += furthest_in_cloud(cloud, points.row(start), chosen, picks);
      for (int64_t n = 0; pick_counts && n < picks; ++n) chosen[n] += start;
    });
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(furthest_points);

// `table` has the distances, `[batch, points, points]`.
void furthest_points_of_table(Call& call, const Tensor& table, int64_t wanted) {
  const int64_t batch = table.sizes(3)[0], points = table.shape[2];
  require(wanted >= 0 && points <= INT32_MAX, "a count is out of range");
  require(points || !wanted || !batch, "there is no point to choose");
  with_wide_float(table.dtype, [&](auto type) {
    using T = decltype(type);
    const T* all = table.dense<T>({batch, points, points});
    int32_t* output = call.output<int32_t>({batch, wanted});
    parallel_for(call.threads, wanted ? batch : 0, [&](int64_t sample) {
      output[sample * wanted] = 0;
      furthest_by_table(all + sample * points * points, points, output + sample * wanted, wanted);
    });
  });
}
EXPORT(furthest_points_of_table);

}  // namespace
}  // namespace compat
