// Groups points by cell. It sorts the points, so memory follows them and not the grid.
// It uses one thread: data pipelines call it in forked processes, where OpenMP would hang.
#include <cmath>

#include "core/call.h"
#include "core/sort.h"

namespace compat {
namespace {

// Outputs each point's cell in reverse axis order, or -1s.
void voxel_cells(Call& call, const Tensor& positions, const Floats& origin, const Floats& cell_size,
                 const Ints& cells) {
  const int64_t count = positions.sizes(2)[0], axes = cells.size();
  require(origin.size() == cells.size() && cell_size.size() == cells.size(), "the grid is invalid");
  for (int64_t size : cells) require(0 < size && size <= INT32_MAX, "the grid is invalid");
  require(positions.shape[1] == axes, "the positions have the wrong shape");
  with_wide_float(positions.dtype, [&](auto type) {
    using T = decltype(type);
    constexpr int64_t kBlock = 256;
    const int64_t step = positions.strides[0];
    int32_t* output = call.output<int32_t>({count, axes});
    for (int64_t begin = 0; begin < count; begin += kBlock) {
      const int64_t length = std::min(kBlock, count - begin);
      int32_t *rows = output + begin * axes, outside[kBlock] = {}, found[kBlock];
      T values[kBlock];
      for (int64_t axis = 0; axis < axes; ++axis) {
        const T* column = positions.strided<T>() + begin * step + axis * positions.strides[1];
        const T low = origin[axis], size = cell_size[axis];
        T end = cells[axis];  // Rounded up, so that it bounds the same values as the count does.
        if (double(end) < double(cells[axis])) end = std::nextafter(end, 2 * end);
        for (int64_t n = 0; n < length; ++n) values[n] = column[n * step];
        for (int64_t n = 0; n < length; ++n) {
          const T cell = (values[n] - low) / size;
          values[n] = (cell >= 0) & (cell < end) ? cell : T(-1);
        }
        for (int64_t n = 0; n < length; ++n) outside[n] |= (found[n] = int32_t(values[n])) >> 31;
        for (int64_t n = 0; n < length; ++n) rows[n * axes + axes - 1 - axis] = found[n];
      }
      for (int64_t axis = 0; axis < axes; ++axis)
        for (int64_t n = 0; n < length; ++n) rows[n * axes + axis] |= outside[n];
    }
  });
}
EXPORT(voxel_cells);

// Outputs: each point's voxel, the voxels, their cells in reverse axis order, and their counts.
// `positions` holds the points' coordinates in float32 or float64.
void voxelize(Call& call, const Tensor& points, const Tensor& positions, const Floats& origin,
              const Floats& cell_size, const Ints& cells, int64_t max_voxels, int64_t max_points) {
  const int64_t count = points.sizes(2)[0], columns = points.shape[1], axes = cells.size();
  require(origin.size() == cells.size() && cell_size.size() == cells.size(), "the grid is invalid");
  for (int64_t size : cells) require(0 < size && size <= INT32_MAX, "the grid is invalid");
  require(count <= INT32_MAX && max_voxels > 0 && max_points > 0, "a count is out of range");
  require(positions.shape == Ints{count, axes}, "the positions have the wrong shape");
  const KeyLayout layout(cells);

  Buffer<Keyed> inside(count);
  int64_t inside_count = 0;
  with_wide_float(positions.dtype, [&](auto type) {
    using T = decltype(type);
    const T* position = positions.strided<T>();
    for (int64_t row = 0; row < count; ++row) {
      uint64_t key = 0;
      bool is_inside = true;
      for (int64_t axis = 0; axis < axes; ++axis) {
        const T value = position[row * positions.strides[0] + axis * positions.strides[1]];
        const T cell = (value - T(origin[axis])) / T(cell_size[axis]);
        is_inside &= cell >= 0 && double(cell) < double(cells[axis]);
        key |= uint64_t(is_inside ? int32_t(cell) : 0) << layout.shift[axis];
      }
      inside[inside_count] = {key, int32_t(row), 0};
      inside_count += is_inside;
    }
  });
  sort_by_key(inside, inside_count, layout.bits);

  // Each cell's first point notes where the cell's run starts; their order is the voxels' order.
  int64_t* point_voxels = call.output<int64_t>({count});
  std::fill_n(point_voxels, count, -1);
  for (int64_t place = 0; place < inside_count; ++place)
    if (place == 0 || inside[place].key != inside[place - 1].key)
      point_voxels[inside[place].row] = place;
  Ints run_starts;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t start = std::exchange(point_voxels[row], -1);
    if (start >= 0 && int64_t(run_starts.size()) < max_voxels) run_starts.push_back(start);
  }

  with_any_float(points.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t voxel_count = run_starts.size();
    const T* values = points.dense<T>({count, columns});
    T* voxels = call.output<T>({voxel_count, max_points, columns});
    int32_t* sites = call.output<int32_t>({voxel_count, axes});
    int32_t* counts = call.output<int32_t>({voxel_count});
    for (int64_t voxel = 0; voxel < voxel_count; ++voxel) {
      std::fill_n(voxels + voxel * max_points * columns, max_points * columns, T{});
      const int64_t start = run_starts[voxel];
      const uint64_t key = inside[start].key;
      int64_t slot = 0;
      for (; start + slot < inside_count && inside[start + slot].key == key; ++slot) {
        const int64_t row = inside[start + slot].row;
        point_voxels[row] = voxel;
        if (slot < max_points)
          std::copy_n(values + row * columns, columns,
                      voxels + (voxel * max_points + slot) * columns);
      }
      counts[voxel] = std::min(slot, max_points);
      for (int64_t axis = 0; axis < axes; ++axis)
        sites[voxel * axes + axis] = layout.coordinate(key, axes - 1 - axis);
    }
  });
}
EXPORT(voxelize);

}  // namespace
}  // namespace compat
