// The radix sort.
#include "core/sort.h"

#include <utility>

namespace compat {

void sort_by_key(Buffer<Keyed>& items, int64_t count, int bits) {
  if (std::is_sorted(items.data(), items.data() + count, by_key)) return;
  const int passes = ceil_div(bits, 10), digit_bits = ceil_div(bits, passes);
  const uint64_t mask = (uint64_t{1} << digit_bits) - 1;
  Buffer<Keyed> sorted(count);
  for (int shift = 0; shift < bits; shift += digit_bits) {
    check_interrupt();
    int64_t next[1 << 10] = {};
    for (int64_t i = 0; i < count; ++i) ++next[items[i].key >> shift & mask];
    for (int64_t digit = 0, start = 0; digit <= int64_t(mask); ++digit)
      start += std::exchange(next[digit], start);
    for (int64_t i = 0; i < count; ++i) sorted[next[items[i].key >> shift & mask]++] = items[i];
    std::swap(items, sorted);
  }
}

}  // namespace compat
