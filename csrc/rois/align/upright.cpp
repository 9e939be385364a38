// RoIAlign. A task takes one vector of an image's channels, laid out pixel by pixel, through all of
// that image's RoIs. Samples form a grid, so a mean needs only a weight for each row and column.
#include <cmath>

#include "core/floats.h"
#include "core/parallel.h"

namespace compat {
namespace {

// One bin along one axis.
template <class W>
struct Side {
  struct Sample {
    int64_t low, high;  // Negative outside the map.
    W part;

    // The last pixel is its own neighbour, and 0 times an infinite one would be NaN.
    INLINE Vec<W> blend(Vec<W> first, Vec<W> second) const {
      return low == high ? first : first * (1 - part) + second * part;
    }
  };

  void place(W start, W size, int64_t ratio, int64_t pixels, bool keeps_samples) {
    if (!std::isfinite(start + size) || (ratio <= 0 && !(size > 0)) || pixels == 0) return;
    const W grid = ratio > 0 ? W(ratio) : std::ceil(size);
    W skipped = 0;
    int64_t taken = ratio;
    if (ratio <= 0) {
      // Of the samples beyond the map, which are all 0, a few are enough.
      const auto number = [&](W at) {
        return std::clamp<W>(std::floor((at - start) / (size / grid)), 0, grid - 1);
      };
      skipped = number(-3);
      taken = std::clamp<W>(number(pixels + 2) - skipped + 1, 1, 2 * pixels + 14);
    }
    first = pixels;
    for (int64_t i = 0; i < taken; ++i) {
      W at = start + (skipped + i + W(0.5)) * size / grid;
      if (!(at >= -1 && at <= pixels)) {
        samples.push_back({-1, -1, 0});
        continue;
      }
      at = std::clamp<W>(at, 0, pixels - 1);
      const int64_t low = std::min<int64_t>(at, pixels - 1), high = std::min(low + 1, pixels - 1);
      samples.push_back({low, high, at - low});
      first = std::min(first, low), end = std::max(end, high + 1);
    }
    first = std::min(first, end);
    if (keeps_samples) return;
    weights.resize(end - first);
    for (const Sample& sample : std::exchange(samples, {})) {
      if (sample.low < 0) continue;
      weights[sample.low - first] += (1 - sample.part) / grid;
      weights[sample.high - first] += sample.part / grid;
    }
  }

  int64_t first = 0, end = 0;  // The pixels that it reads.
  std::vector<Sample> samples;
  std::vector<W> weights;
};

template <class W>
struct Plan {
  static constexpr int64_t kCount = kLanes<W>;
  using V = Vec<W>;

  Plan(int threads, const Ints& shape, const Tensor& images, const Tensor& boxes, const Ints& size,
       W scale, int64_t ratio, bool largest, bool aligned) {
    require(shape.size() == 4 && size.size() == 2, "a shape has the wrong number of axes");
    require(*std::min_element(shape.begin(), shape.end()) >= 0, "a size is negative");
    require(size[0] > 0 && size[1] > 0 && size[0] < 1 << 20 && size[1] < 1 << 20,
            "the output size is out of range");
    channels = shape[1], height = shape[2], width = shape[3], rows = size[0], columns = size[1];
    count = images.sizes(1)[0], blocks = ceil_div(channels, kCount);
    const int64_t* image = images.dense<int64_t>({count});
    const W* box = boxes.dense<W>({count, 4});
    rois.resize(shape[0]);
    for (int64_t roi = 0; roi < count; ++roi) {
      require(image[roi] >= 0 && image[roi] < shape[0], "an RoI's image does not exist");
      rois[image[roi]].push_back(roi);
    }
    sides.resize(count * (rows + columns));
    parallel_ranges(threads, count, 64, [&](int64_t begin, int64_t end) {
      for (int64_t roi = begin; roi < end; ++roi)
        for (int axis = 0; axis < 2; ++axis) {
          // Rounded before the shift, as in the reference: a fused one could move a ceiling.
          const volatile W from = box[4 * roi + 1 - axis] * scale;
          const volatile W to = box[4 * roi + 3 - axis] * scale;
          const W shift = aligned ? 0.5 : 0, low = from - shift, length = (to - shift) - low;
          const W bin = (!aligned && length < 1 ? 1 : length) / size[axis];
          for (int64_t i = 0; i < size[axis]; ++i)
            sides[roi * (rows + columns) + axis * rows + i].place(low + i * bin, bin, ratio,
                                                                  shape[2 + axis], largest);
        }
    });
  }

  // Calls `body(bin, down, across)` for each of an RoI's bins.
  template <class Body>
  INLINE void for_bins(int64_t roi, Body body) const {
    check_interrupt();
    const Side<W>* own = &sides[roi * (rows + columns)];
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < columns; ++j) body(i * columns + j, own[i], own[rows + j]);
  }

  // Copies the part of each row that the image's RoIs read.
  void pack(const Tensor& maps, int64_t image, int64_t channel, int64_t lanes, V* plane) const {
    Ints from(height, width), to(height, 0);
    for (int64_t roi : rois[image]) {
      const Side<W>* own = &sides[roi * (rows + columns)];
      int64_t left = width, right = 0;
      for (const Side<W>* side = own + rows; side < own + rows + columns; ++side)
        if (side->end) left = std::min(left, side->first), right = std::max(right, side->end);
      for (int64_t i = 0; i < rows; ++i)
        for (int64_t y = own[i].first; y < own[i].end; ++y)
          from[y] = std::min(from[y], left), to[y] = std::max(to[y], right);
    }
    const Ints& s = maps.strides;
    const W* source = maps.strided<W>() + image * s[0] + channel * s[1];
    for (int64_t y = 0; y < height; ++y) {
      V* line = plane + y * width;
      if (lanes < kCount)
        for (int64_t x = from[y]; x < to[y]; ++x) line[x] = V{};
      for (int64_t lane = 0; lane < lanes; ++lane)
        for (int64_t x = from[y]; x < to[y]; ++x)
          line[x][lane] = source[lane * s[1] + y * s[2] + x * s[3]];
    }
  }

  // The largest sample of each lane, and the numbers of the first that has it.
  INLINE std::array<V, 3> largest(const V* plane, const Side<W>& down,
                                  const Side<W>& across) const {
    if (down.samples.size() * across.samples.size() > 256) check_interrupt();
    V best{}, row{}, column{};
    for (size_t i = 0; i < down.samples.size(); ++i)
      for (size_t j = 0; j < across.samples.size(); ++j) {
        const auto &y = down.samples[i], &x = across.samples[j];
        V value{};
        if (y.low >= 0 && x.low >= 0) {
          const V *upper = plane + y.low * width, *lower = plane + y.high * width;
          const V above = x.blend(upper[x.low], upper[x.high]);
          value = y.blend(above, x.blend(lower[x.low], lower[x.high]));
        }
        if (i + j == 0) best = value;
        const auto wins = (value > best) | ((value != value) & (best == best));
        best = wins ? value : best;
        row = wins ? splat<W>(i) : row, column = wins ? splat<W>(j) : column;
      }
    return {best, row, column};
  }

  int64_t channels, height, width, rows, columns, count, blocks;
  std::vector<Ints> rois;  // Of each image.
  std::vector<Side<W>> sides;
};

void roi_align(Call& call, Tensor maps, Tensor images, Tensor boxes, Ints size, double scale,
               int64_t ratio, bool largest, bool aligned) {
  with_wide_float(maps.dtype, [&](auto zero) {
    using W = decltype(zero);
    using V = Vec<W>;
    const Plan<W> p(call.threads, maps.shape, images, boxes, size, scale, ratio, largest, aligned);
    W* output = call.output<W>({p.count, p.channels, p.rows, p.columns});
    const int64_t bins = p.rows * p.columns;
    parallel_workers(call.threads, maps.shape[0] * p.blocks, [&] {
      return [&, plane = Buffer<V>(p.height, p.width), pooled = Buffer<V>(bins)](int64_t task) {
        const int64_t image = task / p.blocks, channel = task % p.blocks * p.kCount;
        const int64_t lanes = std::min(p.kCount, p.channels - channel);
        p.pack(maps, image, channel, lanes, plane.data());
        for (int64_t roi : p.rois[image]) {
          p.for_bins(roi, [&](int64_t bin, const Side<W>& down, const Side<W>& across) {
            if (largest) return void(pooled[bin] = p.largest(plane.data(), down, across)[0]);
            V sum{};
            for (int64_t y = down.first; y < down.end; ++y) {
              V line{};
              for (int64_t x = across.first; x < across.end; ++x)
                line = fma(plane[y * p.width + x], splat(across.weights[x - across.first]), line);
              sum = fma(line, splat(down.weights[y - down.first]), sum);
            }
            pooled[bin] = sum;
          });
          W* to = output + (roi * p.channels + channel) * bins;
          for (int64_t lane = 0; lane < lanes; ++lane)
            for (int64_t bin = 0; bin < bins; ++bin) *to++ = pooled[bin][lane];
        }
      };
    });
  });
}
EXPORT(roi_align);

// The maps are given only if the forward took the largest samples.
void roi_align_backward(Call& call, Tensor grad, std::optional<Tensor> maps, Tensor images,
                        Tensor boxes, Ints shape, double scale, int64_t ratio, bool aligned) {
  with_wide_float(grad.dtype, [&](auto zero) {
    using W = decltype(zero);
    using V = Vec<W>;
    const Ints size{grad.sizes(4)[2], grad.shape[3]};
    const Plan<W> p(call.threads, shape, images, boxes, size, scale, ratio, bool(maps), aligned);
    require(!maps || maps->shape == shape, "the maps have the wrong shape");
    const W* grad_output = grad.dense<W>({p.count, p.channels, p.rows, p.columns});
    W* output = call.output<W>(shape);
    const int64_t bins = p.rows * p.columns, area = p.height * p.width;
    parallel_workers(call.threads, shape[0] * p.blocks, [&] {
      return [&, sums = Buffer<V>(area), plane = Buffer<V>(maps ? area : 0)](int64_t task) {
        const int64_t image = task / p.blocks, channel = task % p.blocks * p.kCount;
        const int64_t lanes = std::min(p.kCount, p.channels - channel);
        std::fill_n(sums.data(), area, V{});
        if (maps) p.pack(*maps, image, channel, lanes, plane.data());
        for (int64_t roi : p.rois[image])
          p.for_bins(roi, [&](int64_t bin, const Side<W>& down, const Side<W>& across) {
            V g{};
            for (int64_t lane = 0; lane < lanes; ++lane)
              g[lane] = grad_output[(roi * p.channels + channel + lane) * bins + bin];
            if (!maps) {
              for (int64_t y = down.first; y < down.end; ++y) {
                const V line = g * down.weights[y - down.first];
                V* to = &sums[y * p.width];
                for (int64_t x = across.first; x < across.end; ++x)
                  to[x] = fma(line, splat(across.weights[x - across.first]), to[x]);
              }
            } else if (down.end && across.end) {
              const auto best = p.largest(plane.data(), down, across);
              for (int64_t lane = 0; lane < lanes; ++lane) {
                const auto& y = down.samples.at(size_t(best[1][lane]));
                const auto& x = across.samples.at(size_t(best[2][lane]));
                if (y.low < 0 || x.low < 0) continue;
                for (int i = 0; i < 2; ++i)
                  for (int j = 0; j < 2; ++j)
                    sums[(i ? y.high : y.low) * p.width + (j ? x.high : x.low)][lane] +=
                        g[lane] * (i ? y.part : 1 - y.part) * (j ? x.part : 1 - x.part);
              }
            }
          });
        W* to = output + (image * p.channels + channel) * area;
        for (int64_t begin = 0; begin < area; begin += 256)
          for (int64_t lane = 0; lane < lanes; ++lane)
            for (int64_t i = begin; i < std::min(area, begin + 256); ++i)
              to[lane * area + i] = sums[i][lane];
      };
    });
  });
}
EXPORT(roi_align_backward);

}  // namespace
}  // namespace compat
