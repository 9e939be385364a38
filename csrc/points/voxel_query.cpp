// Finds the first points near a centre, among those of a window of voxels.
#include <array>

#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

// A table `[batch, z, y, x]` of each voxel's point, or of a negative number.
struct Voxels {
  const int32_t* table;
  Ints shape, reach;

  // Calls `visit(point)` for the window around (sample, z, y, x), until it returns false.
  template <class Visit>
  void in_window(const int64_t* cell, Visit visit) const {
    require(0 <= cell[0] && cell[0] < shape[0], "a sample is outside the batch");
    std::array<int64_t, 3> begin, end;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t side = reach[axis], size = shape[axis + 1];
      const int64_t middle = std::clamp(cell[axis + 1], -side - 1, size + side);
      begin[axis] = std::max<int64_t>(middle - side, 0);
      end[axis] = std::min(middle + side + 1, size);
    }
    for (int64_t z = begin[0]; z < end[0]; ++z)
      for (int64_t y = begin[1]; y < end[1]; ++y) {
        const int32_t* line = table + ((cell[0] * shape[1] + z) * shape[2] + y) * shape[3];
        for (int64_t x = begin[2]; x < end[2]; ++x)
          if (line[x] >= 0 && !visit(line[x])) return;
      }
  }
};

// A short row is padded with its first point, and an empty one is -1 and then zeros.
void voxel_query(Call& call, const Tensor& xyz, const Tensor& centres, const Tensor& cells,
                 const Tensor& table, const Ints& reach, double radius, int64_t wanted) {
  const int64_t points = xyz.sizes(2)[0], count = centres.sizes(2)[0];
  require(reach.size() == 3 && wanted > 0, "a count is out of range");
  for (int64_t side : reach) require(0 <= side && side <= INT32_MAX, "a count is out of range");
  const Voxels voxels{table.dense<int32_t>(table.sizes(4)), table.shape, reach};
  const int64_t* own_cells = cells.dense<int64_t>({count, 4});
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const T *cloud = xyz.dense<T>({points, 3}), *places = centres.dense<T>({count, 3});
    const T limit = T(radius) * T(radius);
    int32_t* output = call.output<int32_t>({count, wanted});
    parallel_ranges(call.threads, count, 256, [&](int64_t begin, int64_t end) {
      for (int64_t centre = begin; centre < end; ++centre) {
        check_interrupt();
        int32_t* row = output + centre * wanted;
        int64_t found = 0;
        voxels.in_window(own_cells + 4 * centre, [&](int64_t point) {
          require(point < points, "an index is outside its tensor");
          const T *at = cloud + 3 * point, *middle = places + 3 * centre;
          const T x = at[0] - middle[0], y = at[1] - middle[1], z = at[2] - middle[2];
          if (x * x + y * y + z * z <= limit) row[found++] = point;
          return found < wanted;
        });
        std::fill(row + found, row + wanted, found ? row[0] : 0);
        if (!found) row[0] = -1;
      }
    });
  });
}
EXPORT(voxel_query);

}  // namespace
}  // namespace compat
