// Finds which 3D boxes hold which points.
#include "core/call.h"
#include "core/parallel.h"
#include "points/scene.h"

namespace compat {
namespace {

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

}  // namespace
}  // namespace compat
