// Deformable aggregation. Few of an anchor's points lie in any one camera's view, so each pass
// first lists those that do, and then reads only their pixels.
#include <cmath>
#include <numeric>

#include "attention/levels.h"
#include "core/call.h"
#include "core/convert.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// A point in one camera's view, on one of that camera's levels.
template <class W>
struct Sample {
  int64_t number;  // Its place in the weights' axes before the groups.
  const Level* level;
  int64_t rows[4];  // Top left, top right, bottom left, bottom right. Outside the level it is -1.
  W right, down;

  W bilinear(int corner) const {
    return (corner & 2 ? down : 1 - down) * (corner & 1 ? right : 1 - right);
  }
};

// Anchors are numbered through the whole batch.
template <class T>
struct Aggregation {
  using W = Wide<T>;
  static constexpr int kWidth = kLanes<W>;

  int64_t batch, length, channels, anchors, points, cameras, scales, groups, depth, padded_depth;
  const T* features;
  const W *locations, *weights;
  std::vector<Level> levels;
  std::vector<T> zeros;

  Aggregation(const Tensor& feature_tensor, const Tensor& shapes, const Tensor& starts,
              const Tensor& location_tensor, const Tensor& weight_tensor) {
    const Ints &sizes = feature_tensor.sizes(3), &each = weight_tensor.sizes(6);
    batch = sizes[0], length = sizes[1], channels = sizes[2];
    anchors = each[1], points = each[2], cameras = each[3], scales = each[4], groups = each[5];
    require(groups > 0 && channels % groups == 0, "the groups must divide the channels");
    depth = channels / groups, padded_depth = ceil_div(depth, kWidth) * kWidth;
    features = feature_tensor.dense<T>(sizes);
    locations = location_tensor.dense<W>({batch, anchors, points, cameras, 2});
    weights = weight_tensor.dense<W>({batch, anchors, points, cameras, scales, groups});
    levels = read_levels(shapes, starts, {cameras, scales}, length);
    zeros.resize(channels);
  }

  void list_samples(int64_t anchor, std::vector<Sample<W>>& samples) const {
    samples.clear();
    const int64_t views = points * cameras;
    for (int64_t view = anchor * views; view < (anchor + 1) * views; ++view) {
      const W x = locations[2 * view], y = locations[2 * view + 1];
      if (!(x > 0 && x < 1 && y > 0 && y < 1)) continue;
      for (int64_t scale = 0; scale < scales; ++scale) {
        const Level& level = levels[view % cameras * scales + scale];
        Sample<W> sample{view * scales + scale, &level, {}, 0, 0};
        const int64_t left = split(x, level.width, sample.right);
        const int64_t top = split(y, level.height, sample.down);
        for (int corner = 0; corner < 4; ++corner) {
          const int64_t column = left + (corner & 1), line = top + (corner >> 1);
          const bool inside = 0 <= column && column < level.width && 0 <= line && line < level.height;
          sample.rows[corner] = inside ? level.start + line * level.width + column : -1;
        }
        samples.push_back(sample);
      }
    }
  }

  // Calls `body(sample, pixels)` with the channels of the four corners of each of an anchor's samples.
  template <class Body>
  INLINE void visit(int64_t anchor, std::vector<Sample<W>>& samples, Body body) const {
    list_samples(anchor, samples);
    const T* image = features + anchor / anchors * length * channels;
    for (const Sample<W>& sample : samples) {
      const T* pixels[4];
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        const int64_t row = sample.rows[corner];
        pixels[corner] = row < 0 ? zeros.data() : image + row * channels;
      }
      body(sample, pixels);
    }
  }

  // Calls `body(anchor, samples, scratch)` on all threads, with room for a row of padded groups.
  template <class Body>
  void for_each_anchor(int threads, Body body) const {
    const int64_t work = (points * scales + 1) * (channels + 1);
    parallel_rows(threads, batch * anchors, work, [&](int64_t begin, int64_t end) {
      std::vector<Sample<W>> samples;
      const Buffer<W> scratch(groups, padded_depth);
      for (int64_t anchor = begin; anchor < end; ++anchor) body(anchor, samples, scratch.data());
    });
  }

  // Rounds a row of padded groups to its channels.
  INLINE void store_row(T* row, const W* sums) const {
    for (int64_t group = 0; group < groups; ++group)
      for (int64_t c = 0; c < depth; c += kWidth)
        store_rounded(row + group * depth + c, load(sums + group * padded_depth + c), depth - c);
  }

 private:
  // The pixel before a location, and the distance from its centre.
  static int64_t split(W location, int64_t size, W& fraction) {
    // The product is rounded by itself, as torch's is, since it decides a gradient's side.
    const volatile W scaled = location * W(size);
    const W pixel = scaled - W(0.5), whole = std::floor(pixel);
    fraction = pixel - whole;
    return int64_t(whole);
  }
};

template <class T>
void forward(Call& call, const Aggregation<T>& in) {
  using W = Wide<T>;
  T* output = call.output<T>({in.batch, in.anchors, in.channels});
  in.for_each_anchor(call.threads, [&](int64_t anchor, auto& samples, W* sums) {
    const int64_t depth = in.depth, padded_depth = in.padded_depth;
    std::fill_n(sums, in.groups * padded_depth, W{});
    in.visit(anchor, samples, [&](const Sample<W>& sample, const T* const* pixels) {
      Vec<W> shares[4];
      UNROLL for (int corner = 0; corner < 4; ++corner) shares[corner] = splat(sample.bilinear(corner));
      for (int64_t group = 0; group < in.groups; ++group) {
        const Vec<W> weight = splat(in.weights[sample.number * in.groups + group]);
        for (int64_t c = 0; c < depth; c += in.kWidth) {
          Vec<W> value{};
          UNROLL for (int corner = 0; corner < 4; ++corner)
            value = fma(shares[corner], load_wide(pixels[corner] + group * depth + c, depth - c), value);
          W* sum = sums + group * padded_depth + c;
          store(sum, fma(weight, value, load(sum)));
        }
      }
    });
    in.store_row(output + anchor * in.channels, sums);
  });
}

template <class T>
void differentiate_samples(int threads, const Aggregation<T>& in, const T* grad,
                           Wide<T>* location_grad, Wide<T>* weight_grad) {
  using W = Wide<T>;
  const int64_t views = in.points * in.cameras, weights = views * in.scales * in.groups;
  in.for_each_anchor(threads, [&](int64_t anchor, auto& samples, W*) {
    const int64_t depth = in.depth;
    std::fill_n(location_grad + anchor * views * 2, views * 2, W{});
    std::fill_n(weight_grad + anchor * weights, weights, W{});
    in.visit(anchor, samples, [&](const Sample<W>& sample, const T* const* pixels) {
      const Vec<W> right = splat(sample.right), down = splat(sample.down);
      Vec<W> along_x{}, along_y{};
      for (int64_t group = 0; group < in.groups; ++group) {
        Vec<W> dots[4] = {};
        for (int64_t c = 0, at = group * depth; c < depth; c += in.kWidth, at += in.kWidth) {
          const Vec<W> given = load_wide(grad + anchor * in.channels + at, depth - c);
          UNROLL for (int corner = 0; corner < 4; ++corner)
            dots[corner] = fma(given, load_wide(pixels[corner] + at, depth - c), dots[corner]);
        }
        const Vec<W> top = fma(right, dots[1], (1 - right) * dots[0]);
        const Vec<W> bottom = fma(right, dots[3], (1 - right) * dots[2]);
        const Vec<W> slope = fma(down, dots[3] - dots[2], (1 - down) * (dots[1] - dots[0]));
        const int64_t place = sample.number * in.groups + group;
        weight_grad[place] = sum_lanes<W>(fma(down, bottom, (1 - down) * top));
        along_x = fma(splat(in.weights[place]), slope, along_x);
        along_y = fma(splat(in.weights[place]), bottom - top, along_y);
      }
      W* xy = location_grad + sample.number / in.scales * 2;
      xy[0] += sum_lanes<W>(along_x) * W(sample.level->width);
      xy[1] += sum_lanes<W>(along_y) * W(sample.level->height);
    });
  });
}

// The corners that fall on each row of one image, in the order of their anchors.
template <class W>
struct Readers {
  struct Corner {
    int64_t anchor, number;
    W share;
  };
  std::vector<int64_t> bounds;  // Row i has the corners from bounds[i] up to bounds[i + 1].
  std::vector<Corner> corners;

  template <class T>
  void find(const Aggregation<T>& in, int64_t image) {
    std::vector<Sample<W>> samples;
    const auto for_each_corner = [&](auto body) {
      for (int64_t anchor = image * in.anchors; anchor < (image + 1) * in.anchors; ++anchor) {
        check_interrupt();
        in.list_samples(anchor, samples);
        for (const Sample<W>& sample : samples)
          for (int corner = 0; corner < 4; ++corner)
            if (sample.rows[corner] >= 0)
              body(sample.rows[corner], Corner{anchor, sample.number, sample.bilinear(corner)});
      }
    };
    bounds.assign(in.length + 2, 0);
    for_each_corner([&](int64_t row, Corner) { ++bounds[row + 2]; });
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    corners.resize(bounds.back());
    for_each_corner([&](int64_t row, Corner corner) { corners[bounds[row + 1]++] = corner; });
  }
};

// Each row gathers from its readers, so it is written once, with no atomics and in a fixed order.
template <class T>
void differentiate_features(int threads, const Aggregation<T>& in, const T* grad, T* feature_grad) {
  using W = Wide<T>;
  Readers<W> readers;
  for (int64_t image = 0; image < in.batch; ++image) {
    readers.find(in, image);
    parallel_rows(threads, in.length, in.channels, [&](int64_t begin, int64_t end) {
      const int64_t depth = in.depth, padded_depth = in.padded_depth;
      const Buffer<W> sums(in.groups, padded_depth);
      for (int64_t row = begin; row < end; ++row) {
        std::fill_n(sums.data(), in.groups * padded_depth, W{});
        for (int64_t i = readers.bounds[row]; i < readers.bounds[row + 1]; ++i) {
          const auto corner = readers.corners[i];
          const T* given = grad + corner.anchor * in.channels;
          for (int64_t group = 0; group < in.groups; ++group) {
            const Vec<W> share = splat(corner.share * in.weights[corner.number * in.groups + group]);
            for (int64_t c = 0; c < depth; c += in.kWidth) {
              W* sum = &sums[group * padded_depth + c];
              store(sum, fma(share, load_wide(given + group * depth + c, depth - c), load(sum)));
            }
          }
        }
        in.store_row(feature_grad + (image * in.length + row) * in.channels, sums.data());
      }
    });
  }
}

void deformable_aggregation(Call& call, const Tensor& features, const Tensor& shapes,
                            const Tensor& starts, const Tensor& locations, const Tensor& weights) {
  with_any_float(features.dtype, [&](auto type) {
    forward(call, Aggregation<decltype(type)>(features, shapes, starts, locations, weights));
  });
}
EXPORT(deformable_aggregation);

// Outputs: the gradients of the features, which is empty unless it is needed, of the locations and
// of the weights.
void deformable_aggregation_backward(Call& call, const Tensor& grad_tensor, bool needs_features,
                                     const Tensor& features, const Tensor& shapes,
                                     const Tensor& starts, const Tensor& locations,
                                     const Tensor& weights) {
  with_any_float(features.dtype, [&](auto type) {
    using T = decltype(type);
    const Aggregation<T> in(features, shapes, starts, locations, weights);
    const T* grad = grad_tensor.dense<T>({in.batch, in.anchors, in.channels});
    T* feature_grad = call.output<T>(needs_features ? features.shape : Ints{0});
    auto* location_grad = call.output<Wide<T>>(locations.shape);
    auto* weight_grad = call.output<Wide<T>>(weights.shape);
    differentiate_samples(call.threads, in, grad, location_grad, weight_grad);
    if (needs_features) differentiate_features(call.threads, in, grad, feature_grad);
  });
}
EXPORT(deformable_aggregation_backward);

}  // namespace
}  // namespace compat
