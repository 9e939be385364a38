// Sorts points into the cells of a grid on the ground, so that a box meets only the points of the
// cells that it touches.
#pragma once

#include <numeric>

#include "core/parallel.h"
#include "core/simd.h"
#include "points/scene.h"

namespace compat {
namespace {

constexpr int64_t kGridPoints = 8192, kCells = 32;
// Meeting this many boxes takes about as long as sorting the points does.
constexpr int64_t kFewBoxes = 24;

// Numbers the cells along one axis. They span most of the points, and the outer ones take the rest.
template <class T>
struct Ruler {
  T origin = 0, scale = 0;

  // It spans a sample but for its lowest and highest, so that a stray point stretches nothing.
  NOT_INLINED Ruler(const T* values, int64_t count) {
    constexpr T kInfinity = std::numeric_limits<T>::infinity();
    T low[] = {kInfinity, kInfinity}, high[] = {-kInfinity, -kInfinity};
    for (int64_t n = 0; n < count; n += (count / 64) | 1) {
      const T value = values[n];
      if (!std::isfinite(value)) continue;
      low[1] = std::min(low[1], std::max(low[0], value)), low[0] = std::min(low[0], value);
      high[1] = std::max(high[1], std::min(high[0], value)), high[0] = std::max(high[0], value);
    }
    const T cells_per_unit = kCells / (high[1] - low[1]);
    if (cells_per_unit > 0 && cells_per_unit < kInfinity) origin = low[1], scale = cells_per_unit;
  }

  // Both never fall as the value rises. NaN goes to the first cell, or to the last.
  int32_t cell_or_first(T value) const {
    const T place = (value - origin) * scale;
    return std::min<T>(place > 0 ? place : 0, kCells - 1);
  }
  int32_t cell_or_last(T value) const {
    return std::isnan(value) ? kCells - 1 : cell_or_first(value);
  }
};

// Some points, cell by cell and in rows of cells.
template <class T>
struct Grid {
  NOT_INLINED Grid(const T* x, const T* y, const T* z, int64_t count)
      : count(count), across(x, count), down(y, count), columns(3, count), rows(count) {
    Buffer<int32_t> cells(count);
    for (int64_t n = 0; n < count; ++n)
      cells[n] = down.cell_or_first(y[n]) * kCells + across.cell_or_first(x[n]);
    ROLLED for (int64_t n = 0; n < count; ++n) ++starts[cells[n]];
    std::partial_sum(starts, starts + kCells * kCells + 1, starts);
    for (int64_t n = count; n-- > 0;) {
      const int32_t place = --starts[cells[n]];
      columns[place] = x[n], columns[count + place] = y[n], columns[2 * count + place] = z[n];
      rows[place] = n;
    }
  }

  // Calls `found(point)` for each point that the box holds, and returns the number that it tested.
  template <class Found>
  int64_t scan(const Box<T>& box, Found found) const {
    const auto [reach_x, reach_y] = box.reach();
    const int32_t left = across.cell_or_first(box.x - reach_x);
    const int32_t right = across.cell_or_last(box.x + reach_x);
    const int32_t last = down.cell_or_last(box.y + reach_y);
    int64_t tested = 0;
    for (int32_t row = down.cell_or_first(box.y - reach_y); row <= last; ++row) {
      const int64_t begin = starts[row * kCells + left], end = starts[row * kCells + right + 1];
      box.scan(columns.data(), count, begin, end, [&](int64_t place) {
        found(rows[place]);
        return true;
      });
      tested += end - begin;
    }
    return tested;
  }

  int64_t count;
  Ruler<T> across, down;
  Buffer<T> columns;
  Buffer<int32_t> rows;
  int32_t starts[kCells * kCells + 1] = {};
};

}  // namespace
}  // namespace compat
