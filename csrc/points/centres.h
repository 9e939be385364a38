// Runs a search for each centre of a stack, among the points of its own sample.
#pragma once

#include "core/call.h"
#include "core/parallel.h"
#include "points/copies.h"
#include "points/stack.h"

namespace compat {
namespace {

// Calls `search(cloud, start of its sample, row)`, which returns the pairs that it compared, for
// each row of `centres`. Each task has its own copy of it. For a centre that is at the same place
// as an earlier one, it may call `repeat(earlier row, row)` instead. It returns the pairs in all.
template <class T, class Search, class Repeat>
int64_t for_each_centre(Call& call, const Stack<T>& points, const Stack<T>& centres, int64_t wanted,
                        Search search, Repeat repeat) {
  const int64_t batch = points.samples(), count = centres.rows();
  require(centres.samples() == batch && centres.axes == points.axes, "the clouds do not match");
  const int64_t usual_size = points.rows() / std::max<int64_t>(batch, 1) + 1;
  Buffer<T> columns(points.rows(), points.axes);
  std::vector<std::optional<IndexedCloud<T>>> clouds(batch);
  std::vector<int32_t> back_to_first(count);  // How many rows earlier a centre's first copy is.
  parallel_rows(call.threads, batch, 8 * usual_size, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) {
      const int64_t start = centres.starts[sample], searches = centres.size(sample);
      if (searches) clouds[sample].emplace(points.cloud(sample, columns.data()), searches, wanted);
      if (!IndexedCloud<T>::repays_a_tree(points.size(sample), searches)) continue;
      const auto firsts = first_copies(searches, centres.axes, [&](int64_t own, int64_t axis) {
        return centres.row(start + own)[axis];
      });
      for (int64_t own = 0; own < searches; ++own) back_to_first[start + own] = own - firsts[own];
    }
  });
  std::atomic<int64_t> pairs{0};
  const int64_t work = std::min(usual_size, 8 * kBlock) + wanted;
  parallel_rows(call.threads, count, work, [&](int64_t begin, int64_t end) {
    Search own = search;
    const Ints& starts = centres.starts;
    int64_t sample = std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin() - 1;
    int64_t met = 0;
    WorkMeter meter;
    for (int64_t row = begin; row < end; ++row) {
      while (row >= starts[sample + 1]) ++sample;
      if (back_to_first[row]) continue;
      const int64_t compared = own(*clouds[sample], points.starts[sample], row);
      met += compared;
      meter.add(compared * points.axes);
    }
    pairs += met;
  });
  for (int64_t row = 0; row < count; ++row)
    if (back_to_first[row]) repeat(row - back_to_first[row], row);
  return pairs;
}

}  // namespace
}  // namespace compat
