// Groups rows by their cells, with no limit on the rows of a cell.
#include <cmath>

#include "core/call.h"
#include "core/parallel.h"
#include "core/sort.h"

namespace compat {
namespace {

// Outputs the sorted distinct rows that have no negative entry, each row's place among them or -1,
// and their counts.
void distinct_cells(Call& call, const Tensor& coors) {
  const int64_t count = coors.sizes(2)[0], axes = coors.shape[1];
  require(count <= INT32_MAX, "there are too many points");
  const int64_t* values = coors.dense<int64_t>({count, axes});
  auto cell_of = [&](int64_t row) { return values + row * axes; };
  Buffer<Keyed> kept(count);
  int64_t length = 0;
  std::vector<uint64_t> used(axes, 1);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t* cell = cell_of(row);
    if (std::any_of(cell, cell + axes, [](int64_t value) { return value < 0; })) continue;
    for (int64_t axis = 0; axis < axes; ++axis) used[axis] |= cell[axis];
    kept[length++] = {0, int32_t(row), 0};
  }
  // Stable sorts from the last axis to the first, each over as many axes as fit in a key.
  auto width = [&](int64_t axis) { return 64 - __builtin_clzll(used[axis]); };
  for (int64_t end = axes, begin = axes; end > 0; end = begin) {
    int bits = 0;
    while (begin > 0 && bits + width(begin - 1) < 64) bits += width(--begin);
    for (int64_t n = 0; n < length; ++n) {
      uint64_t key = 0;
      for (int64_t axis = begin; axis < end; ++axis)
        key = key << width(axis) | cell_of(kept[n].row)[axis];
      kept[n].key = key;
    }
    sort_by_key(kept, length, bits);
  }
  Ints starts;
  for (int64_t n = 0; n < length; ++n) {
    const int64_t* cell = cell_of(kept[n].row);
    if (n == 0 || kept[n].key != kept[n - 1].key ||
        !std::equal(cell, cell + axes, cell_of(kept[n - 1].row)))
      starts.push_back(n);
  }
  const int64_t distinct = starts.size();
  starts.push_back(length);
  int64_t* cells = call.output<int64_t>({distinct, axes});
  int32_t* places = call.output<int32_t>({count});
  int32_t* counts = call.output<int32_t>({distinct});
  std::fill_n(places, count, -1);
  for (int64_t place = 0; place < distinct; ++place) {
    std::copy_n(cell_of(kept[starts[place]].row), axes, cells + place * axes);
    counts[place] = starts[place + 1] - starts[place];
    for (int64_t n = starts[place]; n < starts[place + 1]; ++n) places[kept[n].row] = place;
  }
}
EXPORT(distinct_cells);

// Outputs, for each group and channel, the first row with the largest value. NaN wins, a row of
// group -1 is left out, and no group may be empty.
void first_largest_rows(Call& call, const Tensor& rows, const Tensor& groups, int64_t count) {
  const int64_t length = rows.sizes(2)[0], channels = rows.shape[1];
  require(0 <= count && count <= length, "a group is empty");
  const int64_t* group = groups.dense<int64_t>({length});
  // Each group's rows form a list that starts at its first.
  Ints first(count, -1), next(length);
  for (int64_t row = length; row-- > 0;) {
    require(-1 <= group[row] && group[row] < count, "a group is out of range");
    if (group[row] >= 0) next[row] = std::exchange(first[group[row]], row);
  }
  for (int64_t row : first) require(row >= 0, "a group is empty");
  with_wide_float(rows.dtype, [&](auto type) {
    using T = decltype(type);
    const T* values = rows.dense<T>({length, channels});
    int64_t* output = call.output<int64_t>({count, channels});
    parallel_rows(call.threads, count, channels, [&](int64_t begin, int64_t end) {
      const int64_t width = channels;
      Buffer<T> scratch(width);
      T* __restrict best = scratch.data();
      for (int64_t name = begin; name < end; ++name) {
        int64_t* __restrict winners = output + name * width;
        std::fill_n(winners, width, first[name]);
        std::copy_n(values + first[name] * width, width, best);
        for (int64_t row = next[first[name]]; row >= 0; row = next[row])
          for (int64_t n = 0; n < width; ++n) {
            const T value = values[row * width + n];
            const bool wins = !(value <= best[n]) & (best[n] == best[n]);
            best[n] = wins ? value : best[n];
            winners[n] = wins ? row : winners[n];
          }
      }
    });
  });
}
EXPORT(first_largest_rows);

}  // namespace
}  // namespace compat
