// What deformable attention's forward and backward share: the inputs, and where samples fall.
#pragma once

#include "attention/levels.h"
#include "core/call.h"
#include "core/convert.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {

// The four neighbours of a vector of sampling points: top left, top right, bottom left, bottom right.
template <class W>
struct Neighbours {
  Vec<W> weight, right, down;
  Vec<IntLike<W>> row[4], inside[4];

  INLINE Vec<W> bilinear(int corner) const {
    return (corner & 2 ? down : 1 - down) * (corner & 1 ? right : 1 - right);
  }
  INLINE Vec<W> coefficient(int corner) const {
    return inside[corner] ? bilinear(corner) * weight : Vec<W>{};
  }
};

// Rows of `stride` elements, and one more that stands for every place outside a level.
template <class T>
struct Rows {
  T *first, *outside;
  int64_t stride;

  template <class W>
  INLINE void locate(const Neighbours<W>& at, int corner, T** addresses) const {
    const auto row = at.inside[corner] ? at.row[corner] : Vec<IntLike<W>>{} - 1;
    const int64_t step = stride * sizeof(T), base = intptr_t(first), elsewhere = intptr_t(outside);
    using Piece = Vec<IntLike<W>, kLanes<int64_t>>;
    UNROLL for (int lane = 0; lane < kLanes<W>; lane += kLanes<int64_t>) {
      Piece piece;
      std::memcpy(&piece, reinterpret_cast<const IntLike<W>*>(&row) + lane, sizeof piece);
      const auto wide = __builtin_convertvector(piece, Vec<int64_t>);
      const Vec<int64_t> found = wide < 0 ? Vec<int64_t>{} + elsewhere : base + wide * step;
      std::memcpy(addresses + lane, &found, sizeof found);
    }
  }
};

template <class T>
struct Attention {
  using W = Wide<T>;
  static constexpr int kWidth = kLanes<W>;

  int64_t batch, length, heads, depth, queries, points, padded_depth;
  const Tensor& value;
  const W *locations, *weights;
  // The level of each of a query's points, padded to whole vectors with empty levels.
  std::vector<IntLike<W>> heights, widths, starts;
  std::vector<T> zeros;

  Attention(const Tensor& value, const Tensor& shape_table, const Tensor& start_table,
            const Tensor& location_tensor, const Tensor& weight_tensor)
      : value(value) {
    batch = value.sizes(4)[0], length = value.shape[1], heads = value.shape[2];
    depth = value.shape[3], padded_depth = ceil_div(depth, kWidth) * kWidth;
    queries = weight_tensor.sizes(5)[1];
    const int64_t levels = weight_tensor.shape[3], each = weight_tensor.shape[4];
    weights = weight_tensor.dense<W>({batch, queries, heads, levels, each});
    locations = location_tensor.dense<W>({batch, queries, heads, levels, each, 2});
    const std::vector<Level> table = read_levels(shape_table, start_table, {levels}, length);
    points = weight_tensor.count() ? levels * each : 0;
    for (auto* table : {&heights, &widths, &starts}) table->resize(ceil_div(points, kWidth) * kWidth);
    for (int64_t point = 0; point < points; ++point) {
      const Level& level = table[point / each];
      heights[point] = level.height, widths[point] = level.width, starts[point] = level.start;
    }
    zeros.resize(padded_depth);
  }

  // Where a head's points for one query start in `weights`.
  int64_t slot(int64_t sample, int64_t query, int64_t head) const {
    return (sample * queries + query) * heads + head;
  }

  // One head's points lie far apart, so the processor does not foresee the next ones.
  INLINE void prefetch_points(int64_t slot) const {
    prefetch(locations + slot * points * 2, points * 2);
    prefetch(weights + slot * points, points);
  }

  INLINE Neighbours<W> neighbours(int64_t slot, int64_t first) const {
    using Index = Vec<IntLike<W>>;
    using Unsigned = Vec<std::make_unsigned_t<IntLike<W>>>;
    const int64_t left = points - first;
    const W* xy = locations + (slot * points + first) * 2;
    const Vec<W> low = load_wide(xy, 2 * left), high = load_wide(xy + kWidth, 2 * left - kWidth);
    const Index width = load(&widths[first]), height = load(&heights[first]);
    Neighbours<W> at;
    at.weight = load_wide(weights + slot * points + first, left);
    const Unsigned x = Unsigned(split(deinterleave<W, 0>(low, high), width, at.right));
    const Unsigned y = Unsigned(split(deinterleave<W, 1>(low, high), height, at.down));
    const Unsigned top_left = Unsigned(load(&starts[first])) + y * Unsigned(width) + x;
    UNROLL for (int corner = 0; corner < 4; ++corner) {
      const unsigned right = corner & 1, down = corner >> 1;
      at.inside[corner] = (x + right < Unsigned(width)) & (y + down < Unsigned(height));
      at.row[corner] = Index(top_left + right + down * Unsigned(width));
    }
    return at;
  }

  // One head's rows. Heads interleave in `value`, where they compete for a few cache sets, so a
  // head that is read many times over is first copied to `packed`. So is one with odd rows.
  Rows<const T> head_rows(int64_t sample, int64_t head, int64_t reads, Buffer<T>& packed) const {
    const Ints& strides = value.strides;
    const T* first = value.strided<T>() + sample * strides[0] + head * strides[2];
    if (strides[3] == 1 && depth == padded_depth && reads < 8 * length)
      return {first, zeros.data(), strides[1]};
    if (!packed.data()) packed = Buffer<T>(length, padded_depth);
    for (int64_t row = 0; row < length; ++row) {
      const T* from = first + row * strides[1];
      T* to = &packed[row * padded_depth];
      if (strides[3] == 1) {
        prefetch(from + kAhead * strides[1], depth);
        for (int64_t c = 0; c < depth; c += kWidth)
          store_rounded(to + c, load_wide(from + c, depth - c));
      } else {
        for (int64_t c = 0; c < padded_depth; ++c) to[c] = c < depth ? from[c * strides[3]] : T{};
      }
    }
    return {packed.data(), zeros.data(), padded_depth};
  }

  // How many queries or rows ahead to prefetch.
  static constexpr int64_t kAhead = 12;

 private:
  // The pixel before a location, and the distance from it. NaN lands outside.
  static INLINE Vec<IntLike<W>> split(Vec<W> location, Vec<IntLike<W>> size, Vec<W>& fraction) {
    Vec<W> scaled = location * __builtin_convertvector(size, Vec<W>);
    // Clamping here also keeps the product from fusing with the next step. Models start with their
    // samples on pixel centres, where one rounding decides which side's gradient they get.
    scaled = scaled > W(-2) ? scaled : splat(W(-2));
    const Vec<W> pixel = (scaled < W(1 << 25) ? scaled : splat(W(1 << 25))) - W(0.5);
    auto whole = __builtin_convertvector(pixel, Vec<IntLike<W>>);
    whole += __builtin_convertvector(whole, Vec<W>) > pixel;
    fraction = pixel - __builtin_convertvector(whole, Vec<W>);
    return whole;
  }
};

}  // namespace compat
