// Finds equal points. Clouds are often padded with them, and no bounds can tell them apart.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

namespace compat {
namespace {

// For each point, the first one at the same place. All that are not finite count as one place.
// `value(point, axis)` gives a coordinate.
template <class Value>
std::vector<int32_t> first_copies(int64_t points, int64_t axes, Value value) {
  int bits = 1;
  while (int64_t(1) << bits < 2 * points) ++bits;
  std::vector<int32_t> slots(int64_t(1) << bits, -1), firsts(points);
  const auto are_equal = [&](int64_t point, int64_t other) {
    for (int64_t axis = 0; axis < axes; ++axis)
      if (value(point, axis) != value(other, axis)) return false;
    return true;
  };
  int32_t first_not_finite = -1;
  for (int32_t point = 0; point < points; ++point) {
    uint64_t hash = 0;
    bool is_finite = true;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const double coordinate = value(point, axis) + 0.0;  // The sum turns -0 into 0.
      uint64_t word;
      std::memcpy(&word, &coordinate, sizeof word);
      hash = (hash ^ hash >> 29 ^ word ^ word >> 32) * 0x9E3779B97F4A7C15;
      is_finite &= std::isfinite(coordinate);
    }
    int32_t* first = &first_not_finite;
    for (size_t slot = hash >> (64 - bits); is_finite; slot = (slot + 1) & (slots.size() - 1)) {
      first = &slots[slot];
      if (*first < 0 || are_equal(point, *first)) break;
    }
    if (*first < 0) *first = point;
    firsts[point] = *first;
  }
  return firsts;
}

// The points that have fewer than `most` copies before them, in rising order.
inline std::vector<int32_t> leading_copies(const std::vector<int32_t>& firsts, int64_t most) {
  std::vector<int32_t> seen(firsts.size()), kept;
  kept.reserve(firsts.size());
  for (size_t point = 0; point < firsts.size(); ++point)
    if (seen[firsts[point]]++ < most) kept.push_back(point);
  return kept;
}

}  // namespace
}  // namespace compat
