// The tables that say where each level of a feature map lies among a tensor's rows.
#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace compat {

struct Level {
  int64_t height, width, start;
};

// The levels of `starts`, which has the shape `axes`, and of `shapes`, which has one more axis of 2.
[[gnu::noinline]] inline std::vector<Level> read_levels(const Tensor& shapes, const Tensor& starts,
                                                        Ints axes, int64_t length,
                                                        int64_t least_side = 0) {
  const int64_t* firsts = starts.dense<int64_t>(axes);
  axes.push_back(2);
  const int64_t* sides = shapes.dense<int64_t>(axes);
  require(length < INT32_MAX, "value is too long");
  std::vector<Level> levels(starts.count());
  for (size_t i = 0; i < levels.size(); ++i) {
    const int64_t height = sides[2 * i], width = sides[2 * i + 1];
    require(least_side <= std::min(height, width) && std::max(height, width) <= 1 << 24 &&
                0 <= firsts[i] && firsts[i] <= length - height * width,
            "a level lies outside value");
    levels[i] = {height, width, firsts[i]};
  }
  return levels;
}

}  // namespace compat
