// Finds which 3D boxes hold which points. Each task takes one grid's worth of the points.
#include "core/call.h"
#include "core/parallel.h"
#include "points/grid.h"

namespace compat {
namespace {

// Outputs a flag for each point and box, or with `first` each point's first box or -1. The second
// output is the number of pairs that were tested.
void points_in_boxes(Call& call, const Tensor& columns, const Tensor& boxes, bool first) {
  std::atomic<int64_t> pairs{0};
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const Scene<T> scene(columns, boxes);
    const int64_t batch = scene.batch, points = scene.points, count = scene.count;
    const int64_t blocks = ceil_div(points, kGridPoints);
    int32_t* output = first ? call.output<int32_t>({batch, points})
                            : call.output<int32_t>({batch, points, count});
    parallel_for(call.threads, batch * blocks, [&](int64_t task) {
      const int64_t sample = task / blocks, begin = task % blocks * kGridPoints;
      const int64_t size = std::min(kGridPoints, points - begin), width = first ? 1 : count;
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
        const auto mark = [&](int64_t point) {
          first ? own[point] = name : own[point * count + name] = 1;
          return true;
        };
        if (!grid) box.scan(x, points, 0, size, mark);
        tested += grid ? grid->scan(box, mark) : size;
      }
      pairs += tested;
    });
  });
  *call.output<int64_t>({}) = pairs;
}
EXPORT(points_in_boxes);

}  // namespace
}  // namespace compat
