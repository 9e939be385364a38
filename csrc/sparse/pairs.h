// The neighbour table that every sparse kernel reads.
#pragma once

#include "core/parallel.h"

namespace compat {

// For each kernel tap, the (source, target) pairs that it joins. A pair holds places in the sorted
// order of each side's sites, and `*_rows` maps a place to its row. Shifting a site by a tap keeps
// that order, so both columns rise within a tap: one table serves both directions, and the pairs of
// a run of targets are a run too.
struct Pairs {
  int64_t taps, source_count, target_count;
  const int64_t* tap_starts;
  const int32_t *sources, *targets, *source_rows, *target_rows;

  Pairs(int threads, const Tensor& starts, const Tensor& source_places,
        const Tensor& target_places, const Tensor& source_order, const Tensor& target_order)
      : taps(starts.count() - 1),
        source_count(source_order.count()),
        target_count(target_order.count()),
        tap_starts(starts.dense<int64_t>({taps + 1})),
        sources(source_places.dense<int32_t>({source_places.count()})),
        targets(target_places.dense<int32_t>({source_places.count()})),
        source_rows(source_order.dense<int32_t>({source_count})),
        target_rows(target_order.dense<int32_t>({target_count})) {
    const int64_t count = source_places.count();
    require(taps > 0 && tap_starts[0] == 0 && tap_starts[taps] == count &&
                std::is_sorted(tap_starts, tap_starts + taps + 1) &&
                std::max(source_count, target_count) <= INT32_MAX &&
                all_below(source_rows, source_count, source_count) &&
                all_below(target_rows, target_count, target_count),
            kCorrupt);
    parallel_rows(threads, taps, ceil_div(count, taps), [&](int64_t tap, int64_t end_tap) {
      for (; tap < end_tap; ++tap) {
        const int64_t first = tap_starts[tap], pairs = tap_starts[tap + 1] - first;
        require(all_below(sources + first, pairs, source_count) &&
                    all_below(targets + first, pairs, target_count) &&
                    rises(targets + first, pairs),
                kCorrupt);
      }
    });
  }

  // The first pair of `tap` whose target is not below `place`. A branch here would be mispredicted
  // half of the time.
  int64_t find(int64_t tap, int64_t place) const {
    int64_t first = tap_starts[tap];
    for (int64_t count = tap_starts[tap + 1] - first; count > 0; count /= 2)
      first += targets[first + count / 2] < place ? count - count / 2 : 0;
    return first;
  }

  // The same as [tap][cut] for many places. Going tap by tap keeps the searches in the cache.
  Buffer<int64_t> find_all(int threads, const Ints& cuts) const {
    const int64_t count = cuts.size();
    Buffer<int64_t> firsts(taps, count);
    parallel_rows(threads, taps, 256 * count, [&](int64_t tap, int64_t end_tap) {
      for (; tap < end_tap; ++tap)
        for (int64_t cut = 0; cut < count; ++cut) firsts[tap * count + cut] = find(tap, cuts[cut]);
    });
    return firsts;
  }

  int64_t source_row(int64_t pair) const { return source_rows[sources[pair]]; }
  int64_t target_row(int64_t pair) const { return target_rows[targets[pair]]; }

 private:
  static constexpr const char* kCorrupt = "the neighbour table is corrupt";

  // Neither loop exits early, so both vectorise.
  static bool all_below(const int32_t* values, int64_t count, int64_t limit) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, uint32_t(values[i]));
    return count == 0 || largest < limit;
  }

  static bool rises(const int32_t* values, int64_t count) {
    int falls = 0;
    for (int64_t i = 1; i < count; ++i) falls |= values[i] < values[i - 1];
    return !falls;
  }
};

}  // namespace compat
