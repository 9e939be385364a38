// Finds which 3D boxes hold which points. A task sorts its points into the cells of a grid on the
// ground, and a box then meets only the points of the cells that it touches.
#include <numeric>

#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"
#include "points/scene.h"

namespace compat {
namespace {

constexpr int64_t kTaskPoints = 8192, kCells = 32;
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
      : across(x, count), down(y, count), columns(3, count), rows(count) {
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

  Ruler<T> across, down;
  Buffer<T> columns;
  Buffer<int32_t> rows;
  int32_t starts[kCells * kCells + 1] = {};
};

// Marks the box in the output of its points in [begin, end), and returns the number tested. `rows`
// names the points if they are sorted. The output has `flags` for each point, or if 0 one name.
template <class T>
NOT_INLINED int64_t mark(const Box<T>& box, int32_t name, const T* columns, int64_t stride,
                         int64_t begin, int64_t end, const int32_t* rows, int32_t* output,
                         int64_t flags) {
  box.scan(columns, stride, begin, end, [&](int64_t place) {
    const int64_t point = rows ? rows[place] : place;
    flags ? output[point * flags + name] = 1 : output[point] = name;
    return true;
  });
  return end - begin;
}

// Outputs a flag for each point and box, or with `first` each point's first box or -1. The second
// output is the number of pairs that were tested.
void points_in_boxes(Call& call, const Tensor& columns, const Tensor& boxes, bool first) {
  std::atomic<int64_t> pairs{0};
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const Scene<T> scene(columns, boxes);
    const int64_t batch = scene.batch, points = scene.points, count = scene.count;
    const int64_t blocks = ceil_div(points, kTaskPoints), flags = first ? 0 : count;
    int32_t* output = first ? call.output<int32_t>({batch, points})
                            : call.output<int32_t>({batch, points, count});
    parallel_for(call.threads, batch * blocks, [&](int64_t task) {
      const int64_t sample = task / blocks, begin = task % blocks * kTaskPoints;
      const int64_t size = std::min(kTaskPoints, points - begin), width = first ? 1 : count;
      const T* x = scene.columns + sample * 3 * points + begin;
      int32_t* own = output + (sample * points + begin) * width;
      if (width) std::memset(own, first ? -1 : 0, size * width * sizeof *own);
      std::optional<Grid<T>> grid;
      if (count > kFewBoxes) grid.emplace(x, x + points, x + 2 * points, size);
      int64_t tested = 0;
      WorkMeter meter;
      for (int64_t name = count; name-- > 0;) {
        meter.add(size);
        const Box<T>& box = scene.boxes[sample * count + name];
        if (!grid) {
          tested += mark(box, name, x, points, 0, size, nullptr, own, flags);
          continue;
        }
        const auto [reach_x, reach_y] = box.reach();
        const int32_t left = grid->across.cell_or_first(box.x - reach_x);
        const int32_t right = grid->across.cell_or_last(box.x + reach_x);
        const int32_t last = grid->down.cell_or_last(box.y + reach_y);
        for (int32_t row = grid->down.cell_or_first(box.y - reach_y); row <= last; ++row)
          tested += mark(box, name, grid->columns.data(), size, grid->starts[row * kCells + left],
                         grid->starts[row * kCells + right + 1], grid->rows.data(), own, flags);
      }
      pairs += tested;
    });
  });
  *call.output<int64_t>({}) = pairs;
}
EXPORT(points_in_boxes);

}  // namespace
}  // namespace compat
