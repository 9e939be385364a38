// Lists the points that each 3D box pools.
#include <utility>

#include "core/call.h"
#include "core/parallel.h"
#include "core/sort.h"
#include "points/grid.h"

namespace compat {
namespace {

// Finds a box's points in the order of their numbers.
template <class T>
class Finder {
 public:
  NOT_INLINED Finder(int threads, const Scene<T>& scene)
      : scene_(scene), blocks_(ceil_div(scene.points, kGridPoints)),
        grids_(scene.count > kFewBoxes ? scene.batch * blocks_ : 0) {
    parallel_for(threads, grids_.size(), [&](int64_t task) {
      const int64_t points = scene.points, begin = task % blocks_ * kGridPoints;
      const T* x = scene.columns + task / blocks_ * 3 * points + begin;
      grids_[task].emplace(x, x + points, x + 2 * points, std::min(kGridPoints, points - begin));
    });
  }

  // It may stop once it has found `enough`.
  NOT_INLINED Ints points_of(int64_t name, int64_t enough = INT64_MAX) const {
    const Box<T>& box = scene_.boxes[name];
    const int64_t sample = name / scene_.count, points = scene_.points;
    Ints found;
    const auto wants_more = [&] { return int64_t(found.size()) < enough; };
    if (grids_.empty()) {
      box.scan(scene_.columns + sample * 3 * points, points, 0, points, [&](int64_t point) {
        found.push_back(point);
        return wants_more();
      });
      return found;
    }
    for (int64_t block = 0; block < blocks_ && wants_more(); ++block) {
      // A bit for each point puts them back in order.
      uint64_t words[kGridPoints / 64] = {};
      grids_[sample * blocks_ + block]->scan(
          box, [&](int64_t point) { words[point / 64] |= uint64_t{1} << point % 64; });
      for (size_t word = 0; word < std::size(words); ++word)
        for (uint64_t bits = words[word]; bits; bits &= bits - 1)
          found.push_back(block * kGridPoints + word * 64 + __builtin_ctzll(bits));
    }
    return found;
  }

 private:
  const Scene<T>& scene_;
  const int64_t blocks_;
  std::vector<std::optional<Grid<T>>> grids_;
};

// Outputs each box's first `wanted` points, repeated if too few. An empty box's are all `points`.
void first_points_of_boxes(Call& call, const Tensor& columns, const Tensor& boxes, int64_t wanted) {
  require(wanted > 0, "a count is out of range");
  with_wide_float(columns.dtype, [&](auto type) {
    const Scene<decltype(type)> scene(columns, boxes);
    int64_t* output = call.output<int64_t>({scene.batch, scene.count, wanted});
    const Finder finder(call.threads, scene);
    parallel_for(call.threads, scene.batch * scene.count, [&](int64_t box) {
      const Ints points = finder.points_of(box, wanted);
      const int64_t found = std::min<int64_t>(points.size(), wanted);
      int64_t* row = output + box * wanted;
      std::copy_n(points.begin(), found, row);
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
    const Finder finder(call.threads, scene);
    const T *x = scene.columns, *y = x + scene.points, *z = y + scene.points;
    std::vector<std::vector<std::pair<int64_t, int64_t>>> members(scene.count);
    parallel_for(call.threads, scene.count, [&](int64_t name) {
      const Box<T>& box = scene.boxes[name];
      const Ints points = finder.points_of(name);
      const int64_t count = points.size(), volume = total / scene.count;
      Buffer<Keyed> all(count);
      for (int64_t i = 0; i < count; ++i) {
        const int32_t n = points[i];
        const T place[] = {box.along(x[n], y[n]) + box.size[0] / 2,
                           box.across(x[n], y[n]) + box.size[1] / 2, z[n] - box.bottom};
        uint64_t voxel = 0;
        for (int axis = 0; axis < 3; ++axis) {
          const T cell = place[axis] / (box.size[axis] / T(cells[axis]));
          const int64_t last = cells[axis] - 1;
          voxel = voxel * cells[axis] + (cell >= T(last) ? last : cell > 0 ? int64_t(cell) : 0);
        }
        all[i] = {voxel, n, 0};
      }
      sort_by_key(all, count, bits_for(volume));
      for (int64_t i = 0, start = 0; i < count; ++i) {
        if (all[i].key != all[start].key) start = i;
        if (i - start < most) members[name].emplace_back(name * volume + all[i].key, all[i].row);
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
