// Lists the points that each 3D box pools.
#include <utility>

#include "core/call.h"
#include "core/parallel.h"
#include "points/scene.h"

namespace compat {
namespace {

// Outputs each box's first `wanted` points, repeated if too few. An empty box's are all `points`.
void first_points_of_boxes(Call& call, const Tensor& columns, const Tensor& boxes, int64_t wanted) {
  require(wanted > 0, "a count is out of range");
  with_wide_float(columns.dtype, [&](auto type) {
    const Scene<decltype(type)> scene(columns, boxes);
    int64_t* output = call.output<int64_t>({scene.batch, scene.count, wanted});
    parallel_for(call.threads, scene.batch * scene.count, [&](int64_t box) {
      int64_t *row = output + box * wanted, found = 0;
      scene.scan(box, [&](int64_t point) {
        row[found++] = point;
        return found < wanted;
      });
      for (int64_t n = found; n < wanted; ++n) row[n] = found ? row[n - found] : scene.points;
    });
  });
}
EXPORT(first_points_of_boxes);

// Outputs pairs of a box's voxel and one of its first `most` points, as two sorted columns.
void box_voxel_members(Call& call, const Tensor& columns, const Tensor& boxes, const Ints& cells,
                       int64_t most) {
  require(cells.size() == 3 && columns.sizes(3)[0] == 1, "the grid or the batch is invalid");
  int64_t total = boxes.sizes(3)[1];
  for (int64_t size : cells)
    require(size > 0 && !__builtin_mul_overflow(total, size, &total), "the grid is invalid");
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const Scene<T> scene(columns, boxes);
    const T *x = scene.columns, *y = x + scene.points, *z = y + scene.points;
    std::vector<std::vector<std::pair<int64_t, int64_t>>> members(scene.count);
    parallel_for(call.threads, scene.count, [&](int64_t name) {
      const Box<T>& box = scene.boxes[name];
      std::vector<std::pair<int64_t, int64_t>> all;
      scene.scan(name, [&](int64_t n) {
        const T place[] = {box.along(x[n], y[n]) + box.size[0] / 2,
                           box.across(x[n], y[n]) + box.size[1] / 2, z[n] - box.bottom};
        int64_t voxel = name;
        for (int axis = 0; axis < 3; ++axis) {
          const T cell = place[axis] / (box.size[axis] / T(cells[axis]));
          const int64_t last = cells[axis] - 1;
          voxel = voxel * cells[axis] + (cell >= T(last) ? last : cell > 0 ? int64_t(cell) : 0);
        }
        all.emplace_back(voxel, n);
        return true;
      });
      std::sort(all.begin(), all.end());
      for (int64_t n = 0, start = 0; n < int64_t(all.size()); ++n) {
        if (all[n].first != all[start].first) start = n;
        if (n - start < most) members[name].push_back(all[n]);
      }
    });
    int64_t pairs = 0;
    for (const auto& list : members) pairs += list.size();
    int64_t* voxels = call.output<int64_t>({pairs});
    int64_t* rows = call.output<int64_t>({pairs});
    for (const auto& list : members)
      for (const auto& [voxel, row] : list) *voxels++ = voxel, *rows++ = row;
  });
}
EXPORT(box_voxel_members);

}  // namespace
}  // namespace compat
