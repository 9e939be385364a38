// Grows text regions breadth first. The queue's order decides every tie, so it takes one thread.
#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"

namespace compat {
namespace {

// Which pixels are near enough to the mean vector of a label's seeds.
template <class T>
class Likeness {
 public:
  Likeness(const T* vectors, int64_t depth, const int64_t* owners, int64_t pixels,
           const int64_t* areas, int64_t count, double distance)
      : vectors_(vectors), depth_(depth), limit_(distance * distance), means_(count, depth) {
    std::fill_n(means_.data(), count * depth, 0);
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      for (int64_t k = 0; owners[pixel] && k < depth; ++k)
        means_[owners[pixel] * depth + k] += vectors[pixel * depth + k];
    for (int64_t i = 0; i < count * depth; ++i) means_[i] /= std::max<int64_t>(areas[i / depth], 1);
  }

  NOT_INLINED bool operator()(int64_t pixel, int64_t label) const {
    T squares = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      const T gap = vectors_[pixel * depth_ + k] - means_[label * depth_ + k];
      squares += gap * gap;
    }
    return squares < limit_;
  }

 private:
  const T* vectors_;
  int64_t depth_;
  T limit_;
  Buffer<T> means_;
};

// Outputs each pixel's label, once the labels of `min_area` pixels or more have spread over the
// `open` pixels. They spread from `starts`, or without those from all their pixels. With an
// embedding, a label takes only pixels within `distance` of its mean.
void grow_regions(Call& call, const Tensor& labels, const Tensor& open,
                  const std::optional<Tensor>& starts, const std::optional<Tensor>& embedding,
                  int64_t count, int64_t min_area, double distance) {
  const int64_t height = labels.sizes(2)[0], width = labels.shape[1], pixels = height * width;
  const int64_t* seeds = labels.dense<int64_t>({height, width});
  const uint8_t* is_open = open.dense<uint8_t>({height, width});
  const uint8_t* is_start = starts ? starts->dense<uint8_t>({height, width}) : nullptr;
  require(count > 0 && height < INT32_MAX && width < INT32_MAX, "a size is out of range");
  Buffer<int64_t> areas(count);
  std::fill_n(areas.data(), count, 0);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    require(seeds[pixel] >= 0 && seeds[pixel] < count, "a label is out of range");
    if (seeds[pixel]) ++areas[seeds[pixel]];
  }

  struct Place {
    int32_t y, x;
  };
  Buffer<Place> queue(pixels);  // A pixel joins it at most once.
  int64_t queued = 0;
  int64_t* owners = call.output<int64_t>({height, width});
  // The pixels that a label may still take, inside a border that none may.
  const int64_t pitch = width + 2, bordered = pixels ? (height + 2) * pitch : 0;
  Buffer<bool> is_free(bordered);
  std::fill_n(is_free.data(), bordered, false);
  for (int32_t y = 0; y < height; ++y)
    for (int32_t x = 0; x < width; ++x) {
      const int64_t pixel = y * width + x, seed = seeds[pixel];
      const int64_t label = owners[pixel] = areas[seed] < min_area ? 0 : seed;
      is_free[(y + 1) * pitch + x + 1] = !label && is_open[pixel];
      if (label && (!is_start || is_start[pixel])) queue[queued++] = {y, x};
    }

  std::optional<Likeness<float>> single;
  std::optional<Likeness<double>> twice;
  if (embedding) {
    const int64_t depth = embedding->sizes(3)[2];
    const auto learn = [&](auto& likeness, auto type) {
      const auto* vectors = embedding->dense<decltype(type)>({height, width, depth});
      likeness.emplace(vectors, depth, owners, pixels, areas.data(), count, distance);
    };
    embedding->dtype == DType::float64 ? learn(twice, double{}) : learn(single, float{});
  }
  for (int64_t next = 0; next < queued; ++next) {
    const auto [y, x] = queue[next];
    const int64_t label = owners[y * width + x];
    const auto offer = [&](Place to) INLINED {
      bool& free = is_free[(to.y + 1) * pitch + to.x + 1];
      if (!free) return;
      const int64_t pixel = to.y * width + to.x;
      if (single ? !(*single)(pixel, label) : twice && !(*twice)(pixel, label)) return;
      free = false, owners[pixel] = label, queue[queued++] = to;
    };
    offer({y - 1, x}), offer({y + 1, x}), offer({y, x - 1}), offer({y, x + 1});
  }
}
EXPORT(grow_regions);

}  // namespace
}  // namespace compat
