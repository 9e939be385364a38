// The points of several samples, which lie one after another.
#pragma once

#include "core/call.h"
#include "points/cloud.h"

namespace compat {
namespace {

// Where each sample's rows start, and the last one's end, for counts that add up to at most `most`.
inline Ints starts_from(const Tensor& counts, int64_t most) {
  const int64_t* sizes = counts.dense<int64_t>(counts.sizes(1));
  Ints starts{0};
  for (int64_t sample = 0; sample < counts.shape[0]; ++sample) {
    require(0 <= sizes[sample] && sizes[sample] <= most - starts.back(), "a count is out of range");
    starts.push_back(starts.back() + sizes[sample]);
  }
  return starts;
}

// Points `[points, axes]` with the samples' counts, or `[batch, points, axes]` without.
template <class T>
struct Stack {
  const T* values;
  int64_t axes;
  Ints starts{0};

  Stack(const Tensor& points, const std::optional<Tensor>& counts)
      : values(points.dense<T>(points.sizes(counts ? 2 : 3))), axes(points.shape.back()) {
    const int64_t rows = points.shape[counts ? 0 : 1];
    require(axes > 0 && rows <= INT32_MAX, "a count is out of range");
    if (counts) starts = starts_from(*counts, rows);
    require(!counts || starts.back() == rows, "the counts do not add up");
    for (int64_t sample = 0; !counts && sample < points.shape[0]; ++sample)
      starts.push_back(starts.back() + rows);
  }

  int64_t samples() const { return starts.size() - 1; }
  int64_t rows() const { return starts.back(); }
  int64_t size(int64_t sample) const { return starts[sample + 1] - starts[sample]; }
  const T* row(int64_t row) const { return values + row * axes; }

  // Writes a sample as columns into its own part of `room`, which is as large as the stack.
  Cloud<T> cloud(int64_t sample, T* room) const {
    const int64_t points = size(sample);
    const T* own = row(starts[sample]);
    T* columns = room + starts[sample] * axes;
    for (int64_t begin = 0; begin < points; begin += kBlock)
      for (int64_t axis = 0; axis < axes; ++axis)
        for (int64_t point = begin; point < std::min(points, begin + kBlock); ++point)
          columns[axis * points + point] = own[point * axes + axis];
    return {columns, axes, points};
  }
};

}  // namespace
}  // namespace compat
