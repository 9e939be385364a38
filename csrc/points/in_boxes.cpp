// Points in 3D boxes. Points come as columns, `[batch, 3, points]`, so that the tests vectorise.
#include <cmath>
#include <utility>

#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

constexpr int64_t kBlock = 256;

template <class T>
struct Box {
  T x, y, bottom, size[3], cos, sin;

  explicit Box(const T* v)
      : x(v[0]), y(v[1]), bottom(v[2]), size{v[3], v[4], v[5]}, cos(std::cos(v[6])),
        sin(std::sin(v[6])) {}

  T along(T px, T py) const { return (px - x) * cos + (py - y) * sin; }
  T across(T px, T py) const { return (py - y) * cos - (px - x) * sin; }
  bool holds(T px, T py, T pz) const {
    return (pz >= bottom) & (pz <= bottom + size[2]) & (std::abs(along(px, py)) < size[0] / 2) &
           (std::abs(across(px, py)) < size[1] / 2);
  }
};

template <class T>
struct Scene {
  int64_t batch, points, count;
  const T* columns;
  std::vector<Box<T>> boxes;

  Scene(const Tensor& cloud, const Tensor& values)
      : batch(cloud.sizes(3)[0]), points(cloud.shape[2]), count(values.sizes(3)[1]),
        columns(cloud.dense<T>({batch, 3, points})) {
    require(points < INT32_MAX && count < INT32_MAX, "there are too many points or boxes");
    const T* rows = values.dense<T>({batch, count, 7});
    for (int64_t box = 0; box < batch * count; ++box) boxes.emplace_back(rows + 7 * box);
  }

  // Calls `found(point)` in order for the box's points in [begin, end), until it returns false.
  template <class Found>
  void scan(int64_t name, int64_t begin, int64_t end, Found found) const {
    const Box<T> box = boxes[name];
    for (; begin < end; begin += kBlock) {
      const T *x = columns + name / count * 3 * points + begin, *y = x + points, *z = y + points;
      const int64_t length = std::min(kBlock, end - begin);
      int32_t inside[kBlock], left = 0;
      for (int64_t n = 0; n < length; ++n) left += inside[n] = box.holds(x[n], y[n], z[n]);
      for (int64_t n = 0; left > 0; left -= inside[n++])
        if (inside[n] && !found(begin + n)) return;
    }
  }
};

// Outputs a flag for each point and box, or with `first` each point's first box or -1.
void points_in_boxes(Call& call, const Tensor& columns, const Tensor& boxes, bool first) {
  with_wide_float(columns.dtype, [&](auto type) {
    const Scene<decltype(type)> scene(columns, boxes);
    const int64_t batch = scene.batch, points = scene.points, count = scene.count;
    const int64_t blocks = ceil_div(points, kBlock), width = first ? 1 : count;
    const Ints shape = first ? Ints{batch, points} : Ints{batch, points, count};
    int32_t* output = call.output<int32_t>(shape);
    parallel_for(call.threads, batch * blocks, [&](int64_t task) {
      const int64_t sample = task / blocks, begin = task % blocks * kBlock;
      const int64_t end = std::min(begin + kBlock, points);
      int32_t* rows = output + sample * points * width;
      std::fill(rows + begin * width, rows + end * width, first ? -1 : 0);
      for (int64_t box = count; box-- > 0;)
        scene.scan(sample * count + box, begin, end, [&](int64_t point) {
          first ? rows[point] = box : rows[point * count + box] = 1;
          return true;
        });
    });
  });
}
EXPORT(points_in_boxes);

// Outputs each box's first `wanted` points, repeated if too few. An empty box's are all `points`.
void first_points_of_boxes(Call& call, const Tensor& columns, const Tensor& boxes, int64_t wanted) {
  require(wanted > 0, "a count is out of range");
  with_wide_float(columns.dtype, [&](auto type) {
    const Scene<decltype(type)> scene(columns, boxes);
    int64_t* output = call.output<int64_t>({scene.batch, scene.count, wanted});
    parallel_for(call.threads, scene.batch * scene.count, [&](int64_t box) {
      int64_t *row = output + box * wanted, found = 0;
      scene.scan(box, 0, scene.points, [&](int64_t point) {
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
      scene.scan(name, 0, scene.points, [&](int64_t n) {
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
