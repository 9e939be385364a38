// Sorting by packed grid coordinates.
#pragma once

#include <utility>

#include "core/parallel.h"

namespace compat {

// The bits that hold any value below `limit`.
inline int bits_for(uint64_t limit) { return limit <= 1 ? 0 : 64 - __builtin_clzll(limit - 1); }

// Packs a site's coordinates into one key that sorts as they do.
struct KeyLayout {
  static constexpr int kMostAxes = 8, kMostBits = 63;
  int shift[kMostAxes], width[kMostAxes], bits = 0;

  explicit KeyLayout(const Ints& limits) {
    require(limits.size() <= kMostAxes, "too many axes");
    for (size_t axis = limits.size(); axis-- > 0; bits += width[axis]) {
      shift[axis] = bits;
      width[axis] = bits_for(limits[axis]);
    }
    require(bits <= kMostBits, "the grid's sites do not fit a 64-bit key");
  }

  int32_t coordinate(uint64_t key, int axis) const {
    return (key >> shift[axis]) & ((uint64_t{1} << width[axis]) - 1);
  }
};

struct Keyed {
  uint64_t key;
  int32_t row, tap;
};

// A stable radix sort on the keys' low `bits`.
inline void sort_by_key(Buffer<Keyed>& items, int64_t count, int bits) {
  auto by_key = [](const Keyed& a, const Keyed& b) { return a.key < b.key; };
  if (std::is_sorted(items.data(), items.data() + count, by_key)) return;
  const int passes = ceil_div(bits, 10), digit_bits = ceil_div(bits, passes);
  const uint64_t mask = (uint64_t{1} << digit_bits) - 1;
  Buffer<Keyed> sorted(count);
  for (int shift = 0; shift < bits; shift += digit_bits) {
    int64_t next[1 << 10] = {};
    for (int64_t i = 0; i < count; ++i) ++next[items[i].key >> shift & mask];
    for (int64_t digit = 0, start = 0; digit <= int64_t(mask); ++digit)
      start += std::exchange(next[digit], start);
    for (int64_t i = 0; i < count; ++i) sorted[next[items[i].key >> shift & mask]++] = items[i];
    std::swap(items, sorted);
  }
}

}  // namespace compat
