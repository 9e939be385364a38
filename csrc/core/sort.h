// Sorting by packed grid coordinates.
#pragma once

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

inline constexpr auto by_key = [](const Keyed& a, const Keyed& b) { return a.key < b.key; };

// A stable radix sort on the keys' low `bits`.
void sort_by_key(Buffer<Keyed>& items, int64_t count, int bits);

}  // namespace compat
