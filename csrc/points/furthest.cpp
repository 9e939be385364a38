// Furthest-point sampling.
#include "core/call.h"
#include "core/parallel.h"
#include "points/cloud.h"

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
