// The samples that a deformable convolution multiplies by its weights.
#include <cmath>

#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// The maps are [batch, height, width, channels]. The places are [batch, sites, taps, groups, 3],
// each a y, an x and a scale. The columns are [batch, sites, taps, channels].
template <class W>
struct Sampler {
  struct Point {
    int64_t corners[4];  // Where its group's channels start, or negative outside the map.
    W dy, dx, scale;

    W weight(int k) const { return scale * (k / 2 ? dy : 1 - dy) * (k % 2 ? dx : 1 - dx); }
  };

  Sampler(const Tensor& map_tensor, const Tensor& place_tensor) {
    const Ints &m = map_tensor.sizes(4), &p = place_tensor.sizes(5);
    height = m[1], width = m[2], channels = m[3], groups = p[3];
    require(groups > 0 && channels % groups == 0, "the groups do not divide the channels");
    depth = channels / groups, each = p[1] * p[2] * groups, count = m[0] * each;
    maps = map_tensor.dense<W>(m);
    places = place_tensor.dense<W>({m[0], p[1], p[2], groups, 3});
    columns = {m[0], p[1], p[2], channels};
  }

  INLINE Point point(int64_t index) const {
    const W y = places[3 * index], x = places[3 * index + 1];
    Point found{{-1, -1, -1, -1}, 0, 0, places[3 * index + 2]};
    if (!(y > -1 && y < height && x > -1 && x < width)) return found;
    const int64_t top = std::floor(y), left = std::floor(x);
    const int64_t first = index / each * height * width * channels + index % groups * depth;
    found.dy = y - top, found.dx = x - left;
    for (int k = 0; k < 4; ++k) {
      const int64_t row = top + k / 2, column = left + k % 2;
      if (row >= 0 && row < height && column >= 0 && column < width)
        found.corners[k] = first + (row * width + column) * channels;
    }
    return found;
  }

  INLINE Vec<W> corner(const Point& at, int k, int64_t d, int64_t left) const {
    return at.corners[k] < 0 ? Vec<W>{} : load_wide(maps + at.corners[k] + d, left);
  }

  const W *maps, *places;
  int64_t height, width, channels, groups, depth, each, count;
  Ints columns;
};

void deform_columns(Call& call, Tensor maps, Tensor places) {
  with_wide_float(maps.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Sampler<W> s(maps, places);
    W* output = call.output<W>(s.columns);
    parallel_rows(call.threads, s.count, s.depth, [&](int64_t first, int64_t last) {
      for (int64_t index = first; index < last; ++index) {
        const auto at = s.point(index);
        for_vectors<W>(0, s.depth, [&](int64_t d, int64_t left) INLINED {
          Vec<W> sum{};
          UNROLL
          for (int k = 0; k < 4; ++k) sum = fma(s.corner(at, k, d, left), splat(at.weight(k)), sum);
          store_rounded(output + index * s.depth + d, sum, left);
        });
      }
    });
  });
}
EXPORT(deform_columns);

void deform_columns_backward(Call& call, Tensor grad, Tensor maps, Tensor places) {
  with_wide_float(maps.dtype, [&](auto zero) {
    using W = decltype(zero);
    const Sampler<W> s(maps, places);
    const W* g = grad.dense<W>(s.columns);
    W *grad_maps = call.output<W>(maps.shape), *grad_places = call.output<W>(places.shape);
    std::fill_n(grad_maps, maps.count(), 0);

    // A task owns some channels of one group of one image.
    constexpr int64_t kBlock = 64;
    const int64_t blocks = ceil_div(s.depth, kBlock);
    parallel_for(call.threads, maps.shape[0] * s.groups * blocks, [&](int64_t task) {
      const int64_t image = task / blocks / s.groups, group = task / blocks % s.groups;
      const int64_t begin = task % blocks * kBlock, end = std::min(s.depth, begin + kBlock);
      const int64_t first = image * s.each;
      WorkMeter meter;
      for (int64_t index = first + group; index < first + s.each; index += s.groups) {
        meter.add(kBlock);
        const auto at = s.point(index);
        for (int k = 0; k < 4; ++k) {
          if (at.corners[k] < 0) continue;
          W* to = grad_maps + at.corners[k];
          const Vec<W> weight = splat(at.weight(k));
          for_vectors<W>(begin, end, [&](int64_t d, int64_t left) INLINED {
            const Vec<W> part = load_wide(g + index * s.depth + d, left);
            store_rounded(to + d, fma(part, weight, load_wide(to + d, left)), left);
          });
        }
      }
    });

    parallel_rows(call.threads, s.count, s.depth + 1, [&](int64_t first, int64_t last) {
      for (int64_t index = first; index < last; ++index) {
        const auto at = s.point(index);
        Vec<W> sums[4] = {};
        for_vectors<W>(0, s.depth, [&](int64_t d, int64_t left) INLINED {
          const Vec<W> part = load_wide(g + index * s.depth + d, left);
          UNROLL
          for (int k = 0; k < 4; ++k) sums[k] = fma(part, s.corner(at, k, d, left), sums[k]);
        });
        W dots[4] = {};
        for (int lane = 0; lane < kLanes<W>; ++lane)
          for (int k = 0; k < 4; ++k) dots[k] += sums[k][lane];
        const W upper = dots[0] * (1 - at.dx) + dots[1] * at.dx;
        const W lower = dots[2] * (1 - at.dx) + dots[3] * at.dx;
        W* to = grad_places + 3 * index;
        to[0] = at.scale * (lower - upper);
        to[1] = at.scale * ((dots[1] - dots[0]) * (1 - at.dy) + (dots[3] - dots[2]) * at.dy);
        to[2] = upper * (1 - at.dy) + lower * at.dy;
      }
    });
  });
}
EXPORT(deform_columns_backward);

}  // namespace
}  // namespace compat
