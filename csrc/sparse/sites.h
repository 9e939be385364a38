// Checks and sorts the sites that a neighbour table is built from. Tables come from sorting and
// merging, so the work follows the sites and not the grid.
#pragma once

#include "core/call.h"
#include "core/sort.h"

namespace compat {

inline constexpr int64_t kMostTaps = 1 << 16;

inline void require_each(const Ints& values, size_t axes, int64_t least) {
  require(values.size() == axes, "a size has the wrong number of axes");
  for (int64_t value : values) require(least <= value && value <= INT32_MAX, "a size is invalid");
}

inline int64_t count_taps(const Ints& kernel) {
  int64_t taps = 1;
  for (int64_t size : kernel) require((taps *= size) <= kMostTaps, "the kernel is too large");
  return taps;
}

// The input's sites. `limits` is the batch size, then the spatial shape.
struct Sites {
  int64_t count, columns;
  const int32_t* indices;
  const Ints& limits;

  Sites(const Tensor& tensor, const Ints& limits)
      : count(tensor.sizes(2)[0]),
        columns(limits.size()),
        indices(tensor.dense<int32_t>({count, columns})),
        limits(limits) {
    require(columns >= 2 && count <= INT32_MAX, "indices has an invalid shape");
    require_each(limits, columns, 0);
  }

  // The rows in the order of their sites, with equal sites in the order of their rows.
  Buffer<Keyed> sorted(const KeyLayout& layout) const {
    Buffer<Keyed> items(count);
    bool inside = true;
    for (int64_t row = 0; row < count; ++row) {
      uint64_t key = 0;
      for (int64_t axis = 0; axis < columns; ++axis) {
        const uint64_t coordinate = uint32_t(indices[row * columns + axis]);
        inside &= coordinate < uint64_t(limits[axis]);
        key |= coordinate << layout.shift[axis];
      }
      items[row] = {key, int32_t(row), 0};
    }
    require(inside, "a site is outside the grid or the batch");
    sort_by_key(items, count, layout.bits);
    return items;
  }
};

inline void output_rows(Call& call, const Buffer<Keyed>& sorted, int64_t count) {
  int32_t* rows = call.output<int32_t>({count});
  for (int64_t place = 0; place < count; ++place) rows[place] = sorted[place].row;
}

}  // namespace compat
