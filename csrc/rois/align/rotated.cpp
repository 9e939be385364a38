// RoIAlign of rotated boxes. The samples that a run of bins take are listed once. Each task then
// takes a few of the image's channels, laid out pixel by pixel, through the whole run.
#include <cmath>
#include <numeric>

#include "core/call.h"
#include "core/parallel.h"
#include "core/transpose.h"

namespace compat {
namespace {

// A run ends with the bin that takes it past this many samples, which bounds its memory.
constexpr int64_t kRunSamples = 1 << 17;
// An image's RoIs are cut into parts whose runs are listed side by side. Their number decides the
// order of backward's sums, so it does not follow the threads.
constexpr int64_t kParts = 4;

struct Settings {
  int64_t images, channels, height, width, rows, columns, ratio;
  double scale;
  bool aligned, clockwise;

  // A packed map has a row and a column of zeros after its own, so every pixel has neighbours.
  int64_t pitch() const { return width + 1; }
};

// A bin's samples along one of its RoI's axes. Only `taken` from `first` on can be on the map.
template <class W>
struct Axis {
  W start, size, grid, first = 0;
  int64_t taken = 0;

  // The map lies within `reach` of `middle`.
  Axis(W length, int64_t parts, int64_t part, int64_t ratio, W middle, W reach)
      : start(-length / 2 + part * (length / parts)), size(length / parts),
        grid(ratio > 0 ? W(ratio) : std::ceil(size)) {
    if (!std::isfinite(start + size + middle)) return;
    if (ratio > 0) {
      taken = ratio;
    } else if (size > 0) {
      const auto number = [&](W at) {
        return std::clamp<W>(std::floor((at - start) / (size / grid)), 0, grid - 1);
      };
      first = number(middle - reach - 2);
      taken = std::clamp<W>(number(middle + reach + 2) - first + 1, 1, 4 * reach + 12);
    }
  }

  W at(int64_t sample) const { return start + (first + sample + W(0.5)) * size / grid; }
};

// Consecutive bins of one image's RoIs, and their samples.
template <class W>
class alignas(64) Run {
 public:
  static constexpr int64_t kCount = kLanes<W>;

  // The upper left of four packed pixels, and their shares in the bin's mean.
  struct Sample {
    uint32_t pixel;
    W weights[2][2];
  };
  // Up to a vector's worth of one RoI's bins.
  struct Piece {
    int64_t roi, bin, bins;
    int64_t starts[kCount + 1];
  };
  // The columns of a row that are read.
  struct Span {
    int64_t first = INT64_MAX, end = 0;
  };

  NOT_INLINED Run(const Settings& settings, const W* boxes) : s_(settings), boxes_(boxes) {}

  // Lists the bins from `next` on, of the RoIs in `rois`. It returns the first that is left.
  NOT_INLINED int64_t fill(const int64_t* rois, int64_t count, int64_t next) {
    const int64_t bins = s_.rows * s_.columns;
    samples.clear(), pieces.clear();
    samples.reserve(kRunSamples);
    spans.assign(s_.height + 1, {});
    const auto has_room = [&] { return samples.size() + kCount * pieces.size() < kRunSamples; };
    while (next < count * bins && has_room()) {
      Piece piece{rois[next / bins], next % bins, 0, {int64_t(samples.size())}};
      const W* box = boxes_ + 5 * piece.roi;
      const W angle = s_.clockwise ? -box[4] : box[4], cos = std::cos(angle), sin = std::sin(angle);
      do {
        add_bin(box, cos, sin, piece.bin + piece.bins);
        piece.starts[++piece.bins] = samples.size();
      } while (++next % bins && piece.bins < kCount && has_room());
      pieces.push_back(piece);
    }
    return next;
  }

  std::vector<Sample> samples;
  std::vector<Piece> pieces;
  std::vector<Span> spans;  // Of the samples' upper left pixels, for each row.

 private:
  NOT_INLINED void add_bin(const W* box, W cos, W sin, int64_t bin) {
    const W scale = s_.scale, shift = s_.aligned ? 0.5 : 0;
    const W centre_x = box[0] * scale - shift, centre_y = box[1] * scale - shift;
    const auto side = [&](W length) { return !s_.aligned && length < 1 ? 1 : length; };
    const W dy = W(s_.height - 1) / 2 - centre_y, dx = W(s_.width - 1) / 2 - centre_x;
    const W reach = W(s_.height + s_.width + 2) / 2;
    const Axis<W> down(side(box[3] * scale), s_.rows, bin / s_.columns, s_.ratio,
                       dy * cos + dx * sin, reach);
    const Axis<W> across(side(box[2] * scale), s_.columns, bin % s_.columns, s_.ratio,
                         dx * cos - dy * sin, reach);
    const W share = 1 / (down.grid * across.grid);
    const int64_t height = s_.height, width = s_.width;
    for (int64_t i = 0; i < down.taken; ++i) {
      meter_.add(across.taken);
      for (int64_t j = 0; j < across.taken; ++j) {
        const W v = down.at(i), u = across.at(j);
        W y = v * cos - u * sin + centre_y, x = v * sin + u * cos + centre_x;
        if (!(y >= -1 && y <= height && x >= -1 && x <= width)) continue;
        y = std::clamp<W>(y, 0, height - 1), x = std::clamp<W>(x, 0, width - 1);
        const int64_t row = std::min<int64_t>(y, height - 1);
        const int64_t column = std::min<int64_t>(x, width - 1);
        const W lower = (y - row) * share, upper = share - lower;
        const W right = x - column, left = 1 - right;
        samples.push_back({uint32_t(row * s_.pitch() + column),
                           {{upper * left, upper * right}, {lower * left, lower * right}}});
        spans[row] = {std::min(spans[row].first, column), std::max(spans[row].end, column + 1)};
      }
    }
  }

  const Settings& s_;
  const W* boxes_;
  WorkMeter meter_;
};

// A task's channels at one pixel or bin.
template <class W>
struct Channels {
  static constexpr int64_t kVectors = 2, kCount = kVectors * kLanes<W>;
  Vec<W> vectors[kVectors];
};

// Moves `count` places, up to a vector's worth, between `channels` planes and their packed form.
template <class W>
NOT_INLINED void repack(bool packs, W* planes, int64_t stride, int64_t channels,
                        Channels<W>* packed, int64_t count) {
  constexpr int64_t kSide = kLanes<W>, kStride = Channels<W>::kCount;
  ROLLED for (int64_t first = 0; first < kStride; first += kSide) {
    W* own = reinterpret_cast<W*>(packed) + first;
    W* rows = planes + std::min(first, channels - 1) * stride;
    if (packs) transpose(rows, stride, channels - first, count, own, kStride, count, kSide);
    else transpose(own, kStride, count, kSide, rows, stride, channels - first, count);
  }
}

// Goes from maps to bins, or `backward` from bins to maps, to which it adds unless the runs are the
// image's first. Both point at the first of the task's `channels`.
template <class W>
NOT_INLINED void pool(const Run<W>* runs, const Settings& s, int64_t channels, bool backward,
                      bool is_first, W* maps, W* pooled, Channels<W>* plane) {
  constexpr int64_t kCount = kLanes<W>, kVectors = Channels<W>::kVectors;
  const int64_t area = s.height * s.width, bins = s.rows * s.columns;
  const int64_t pitch = s.pitch();
  const auto move_pixels = [&](bool packs, bool every) NOT_INLINED {
    for (int64_t row = 0; row < s.height; ++row) {
      int64_t first = every ? 0 : s.width, end = every ? s.width : 0;
      for (int64_t part = 0; part < kParts; ++part)
        for (int64_t above : {row, std::max<int64_t>(row - 1, 0)}) {
          const auto span = runs[part].spans[above];
          first = std::min(first, span.first), end = std::max(end, std::min(span.end + 1, s.width));
        }
      for (int64_t column = first; column < end; column += kCount) {
        W* from = maps + row * s.width + column;
        ROLLED for (int64_t channel = 0; channel < channels; ++channel)
          __builtin_prefetch(from + channel * area + s.width);
        repack(packs, from, area, channels, plane + row * pitch + column, s.width - column);
      }
      plane[row * pitch + s.width] = {};
    }
    std::fill_n(plane + s.height * pitch, pitch, Channels<W>{});
  };
  if (backward && is_first) std::memset(plane, 0, (s.height + 1) * pitch * sizeof *plane);
  else move_pixels(true, false);
  const auto pool_piece = [&](const Run<W>& run, const typename Run<W>::Piece& piece) INLINED {
    Channels<W> tile[kCount];
    W* own = pooled + piece.roi * s.channels * bins + piece.bin;
    if (backward) repack(true, own, bins, channels, tile, piece.bins);
    // The next RoI's values come from memory, some for each bin, while this one's are summed.
    const size_t later = std::min<size_t>(&piece - run.pieces.data() + ceil_div(bins, kCount),
                                          run.pieces.size() - 1);
    const W* ahead = pooled + run.pieces[later].roi * s.channels * bins + piece.bin * channels;
    for (int64_t bin = 0; bin < piece.bins; ++bin) {
      prefetch(ahead + bin * channels, Channels<W>::kCount);
      const auto* sample = run.samples.data() + piece.starts[bin];
      const auto* end = run.samples.data() + piece.starts[bin + 1];
      if (backward) {
        for (const Channels<W> grad = tile[bin]; sample < end; ++sample) {
          const auto [pixel, weights] = *sample;
          UNROLL for (int i = 0; i < 2; ++i)
            UNROLL for (int j = 0; j < 2; ++j) {
              Vec<W>* to = plane[pixel + i * pitch + j].vectors;
              UNROLL for (int k = 0; k < kVectors; ++k)
                to[k] = fma(grad.vectors[k], splat(weights[i][j]), to[k]);
            }
        }
      } else {
        Vec<W> sums[2][kVectors] = {};
        for (; sample < end; ++sample)
          UNROLL for (int i = 0; i < 2; ++i)
            UNROLL for (int j = 0; j < 2; ++j) {
              const Vec<W>* from = plane[sample->pixel + i * pitch + j].vectors;
              UNROLL for (int k = 0; k < kVectors; ++k)
                sums[i][k] = fma(from[k], splat(sample->weights[i][j]), sums[i][k]);
            }
        for (int k = 0; k < kVectors; ++k) tile[bin].vectors[k] = sums[0][k] + sums[1][k];
      }
    }
    if (!backward) repack(false, own, bins, channels, tile, piece.bins);
  };
  ROLLED for (int64_t part = 0; part < kParts; ++part)
    for (const auto& piece : runs[part].pieces) pool_piece(runs[part], piece);
  if (backward) move_pixels(false, is_first);
}

// The source is the maps, or if `backward` the gradient of the bins. The output is the other one.
// `order` lists the RoIs image by image, and `images` has the image of each in that order.
void roi_align_rotated(Call& call, const Tensor& source, const Tensor& images, const Tensor& order,
                       const Tensor& boxes, const Ints& shape, const Ints& size, double scale,
                       int64_t ratio, bool aligned, bool clockwise, bool backward) {
  require(shape.size() == 4 && size.size() == 2, "a shape has the wrong number of axes");
  const Settings s{shape[0], shape[1], shape[2], shape[3], size[0],
                   size[1],  ratio,    scale,    aligned,  clockwise};
  require(s.rows > 0 && s.columns > 0 && s.rows < 1 << 20 && s.columns < 1 << 20,
          "the output size is out of range");
  int64_t area;
  require(!__builtin_mul_overflow(s.height, s.width, &area) && area <= INT32_MAX,
          "a map has 2^31 pixels or more");
  const int64_t count = images.sizes(1)[0], bins = s.rows * s.columns;
  const int64_t *image = images.dense<int64_t>({count}), *rois = order.dense<int64_t>({count});
  for (int64_t i = 0; i < count; ++i) {
    require(image[i] >= 0 && image[i] < s.images, "an RoI's image does not exist");
    require(rois[i] >= 0 && rois[i] < count && (i == 0 || image[i - 1] <= image[i]),
            "the RoIs' order is invalid");
  }
  const Ints pooled_shape{count, s.channels, s.rows, s.columns};
  with_wide_float(source.dtype, [&](auto type) {
    using W = decltype(type);
    W* given = const_cast<W*>(source.dense<W>(backward ? pooled_shape : shape));
    W* output = call.output<W>(backward ? shape : pooled_shape);
    W *maps = backward ? output : given, *pooled = backward ? given : output;
    const W* box = boxes.dense<W>({count, 5});
    if (area == 0) return void(std::fill_n(output, backward ? 0 : count * s.channels * bins, 0));
    Run<W> runs[kParts] = {{s, box}, {s, box}, {s, box}, {s, box}};
    for (int64_t index = 0, first = 0, end = 0; index < s.images && s.channels > 0; ++index) {
      for (first = end; end < count && image[end] == index;) ++end;
      W* own = maps + index * s.channels * area;
      if (backward && first == end) std::fill_n(own, s.channels * area, 0);
      const auto start = [&](int64_t part) { return first + (end - first) * part / kParts; };
      int64_t listed[kParts] = {};
      const auto done = [&] { return std::accumulate(listed, listed + kParts, int64_t{0}); };
      for (bool is_first = true; done() < (end - first) * bins; is_first = false) {
        parallel_for(call.threads, kParts, [&](int64_t part) {
          const int64_t from = start(part);
          listed[part] = runs[part].fill(rois + from, start(part + 1) - from, listed[part]);
        });
        parallel_workers(call.threads, ceil_div(s.channels, Channels<W>::kCount), [&] {
          return [&, plane = Buffer<Channels<W>>(s.height + 1, s.pitch())](int64_t block) {
            const int64_t channel = block * Channels<W>::kCount;
            pool(runs, s, std::min(Channels<W>::kCount, s.channels - channel), backward, is_first,
                 own + channel * area, pooled + channel * bins, plane.data());
          };
        });
      }
    }
  });
}
EXPORT(roi_align_rotated);

}  // namespace
}  // namespace compat
