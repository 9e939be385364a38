// Correlation and CARAFE, with all their derivatives. Each is a derivative of one sum:
//
//   fine[channel, y, x] * weights[tap, y, x] * source[channel, y / scale + dy, x / scale + dx]
//
// over all channels, pixels and taps (dy, dx), with zeros around the source. Leaving out the
// weights gives correlation's costs, and leaving out the fine maps gives CARAFE's result.
#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"

namespace compat {
namespace {

constexpr int64_t kRows = 8;  // Of sums that stay in registers together.

// Where a term's two rows of factors start.
struct Term {
  int64_t shared, own;
};

// Adds to row r of `sums`, for each term, the shared row times the own row that lies `steps[r]` on.
// It reads and writes whole vectors, so every row must have one to spare.
template <class T>
NOT_INLINED void add_products(const T* shared, const T* own, const Term* terms, int64_t count,
                              const int64_t* steps, int64_t width, T* sums, int64_t stride) {
  for (int64_t x = 0; x < width; x += kLanes<T>) {
    Vec<T> totals[kRows] = {};
    for (const Term* term = terms; term < terms + count; ++term) {
      const Vec<T> factor = load(shared + term->shared + x);
      const T* others = own + term->own + x;
      UNROLL for (int r = 0; r < kRows; ++r)
        totals[r] = fma(factor, load(others + steps[r]), totals[r]);
    }
    UNROLL for (int r = 0; r < kRows; ++r)
      store(sums + r * stride + x, load(sums + r * stride + x) + totals[r]);
  }
}

// Copies a row to where it has `room`, and fills the rest with zeros.
template <class T>
NOT_INLINED void copy_row(const T* from, int64_t width, T* to, int64_t room) {
  std::fill(std::copy_n(from, width, to), to + room, 0);
}

// The sizes of one image. A padded row of the source has each pixel `scale` times.
struct Windows {
  int64_t channels, height, width, side, jump_down, jump_across, scale;
  int64_t taps = side * side, fine_width = width * scale, fine_area = height * scale * fine_width;
  int64_t above = side / 2 * jump_down, beside = side / 2 * jump_across * scale;
  // An odd number of cache lines, so that rows do not compete for a few places in the cache.
  int64_t row = (ceil_div(fine_width, 16) | 1) * 16, padded_row = row + 2 * beside;
  int64_t padded_area = (((height + 2 * above) * padded_row + 15) / 16 | 1) * 16;

  int64_t channel_offset(int64_t channel) const { return channel * padded_area; }
  int64_t tap_offset(int64_t tap) const {
    return tap / side * jump_down * padded_row + tap % side * jump_across * scale;
  }
};

template <class T>
NOT_INLINED void pad_channel(const Windows& w, const T* source, T* padded) {
  std::fill_n(padded, w.padded_area, 0);
  for (int64_t y = 0; y < w.height; ++y, source += w.width) {
    T* to = padded + (y + w.above) * w.padded_row + w.beside;
    for (int64_t phase = 0; phase < w.scale; ++phase)
      ROLLED for (int64_t x = 0; x < w.width; ++x) to[x * w.scale + phase] = source[x];
  }
}

// Gives the weights from the fine maps, by a sum over the channels, or else the fine maps from the
// weights, by a sum over the taps.
template <class T>
void gather(int threads, const Windows& w, int64_t images, bool gives_weights, const T* given,
            const T* source, T* output) {
  const int64_t count = gives_weights ? w.channels : w.taps;
  const int64_t results = gives_weights ? w.taps : w.channels;
  Buffer<T> padded(w.channels, w.padded_area);
  Buffer<Term> terms(count);
  Buffer<int64_t> steps(results + kRows);
  ROLLED for (int64_t k = 0; k < count; ++k)
    terms[k] = {k * w.row, gives_weights ? w.channel_offset(k) : w.tap_offset(k)};
  ROLLED for (int64_t r = 0; r < results + kRows; ++r)
    steps[r] = r >= results ? 0 : gives_weights ? w.tap_offset(r) : w.channel_offset(r);
  for (int64_t image = 0; image < images; ++image) {
    parallel_for(threads, w.channels, [&](int64_t channel) {
      const T* from = source + (image * w.channels + channel) * w.height * w.width;
      pad_channel(w, from, &padded[w.channel_offset(channel)]);
    });
    parallel_workers(threads, w.height * w.scale, [&] {
      return [&, rows = Buffer<T>(count + kRows, w.row)](int64_t y) {
        const auto start = [&](int64_t plane) { return plane * w.fine_area + y * w.fine_width; };
        T* sums = &rows[count * w.row];
        for (int64_t k = 0; k < count; ++k)
          copy_row(given + start(image * count + k), w.fine_width, &rows[k * w.row], w.row);
        for (int64_t first = 0; first < results; first += kRows) {
          check_interrupt();
          std::fill_n(sums, kRows * w.row, 0);
          add_products(rows.data(), padded.data() + y / w.scale * w.padded_row, terms.data(), count,
                       &steps[first], w.fine_width, sums, w.row);
          for (int64_t r = first; r < std::min(first + kRows, results); ++r)
            std::copy_n(sums + (r - first) * w.row, w.fine_width,
                        output + start(image * results + r));
        }
      };
    });
  }
}

// Gives row `y` of one image's source, from the fine rows whose windows reach it.
template <class T>
NOT_INLINED void spread_row(const Windows& w, int64_t y, const T* fine, const T* weights,
                            T* source) {
  const int64_t most = std::min(w.side, w.height) * w.scale;
  Buffer<T> tap_rows(w.side * most, w.row), channel_rows(kRows * most, w.row);
  Buffer<T> sums(kRows, w.padded_row);
  Buffer<Term> terms(most);
  Buffer<int64_t> starts(most);
  int64_t count = 0, steps[kRows];
  for (int64_t i = 0; i < w.side; ++i) {
    const int64_t centre = y + w.above - i * w.jump_down;
    for (int64_t phase = 0; centre >= 0 && centre < w.height && phase < w.scale; ++phase, ++count) {
      starts[count] = (centre * w.scale + phase) * w.fine_width;
      terms[count] = {count * w.row, count * w.row};
      for (int64_t j = 0; j < w.side; ++j)
        copy_row(weights + (i * w.side + j) * w.fine_area + starts[count], w.fine_width,
                 &tap_rows[(j * most + count) * w.row], w.row);
    }
  }
  for (int64_t first = 0; first < w.channels; first += kRows) {
    check_interrupt();
    const int64_t channels = std::min(kRows, w.channels - first);
    ROLLED for (int64_t r = 0; r < kRows; ++r) {
      steps[r] = r < channels ? r * most * w.row : 0;
      for (int64_t k = 0; r < channels && k < count; ++k)
        copy_row(fine + (first + r) * w.fine_area + starts[k], w.fine_width,
                 &channel_rows[steps[r] + k * w.row], w.row);
    }
    std::fill_n(sums.data(), kRows * w.padded_row, 0);
    for (int64_t j = 0; j < w.side; ++j)
      add_products(&tap_rows[j * most * w.row], channel_rows.data(), terms.data(), count, steps,
                   w.fine_width, &sums[w.tap_offset(j)], w.padded_row);
    for (int64_t r = 0; r < channels; ++r) {
      T* to = source + ((first + r) * w.height + y) * w.width;
      const T* from = &sums[r * w.padded_row + w.beside];
      std::fill_n(to, w.width, 0);
      for (int64_t phase = 0; phase < w.scale; ++phase)
        ROLLED for (int64_t x = 0; x < w.width; ++x) to[x] += from[x * w.scale + phase];
    }
  }
}

// Of the fine maps (0), the weights (1) and the source (2), it is given two in that order, and
// outputs the `wanted` one. `shape` is the source's.
void window_sums(Call& call, const Tensor& first, const Tensor& second, int64_t wanted,
                 const Ints& shape, int64_t side, const Ints& jump, int64_t scale) {
  require(shape.size() == 4 && jump.size() == 2, "a shape has the wrong number of axes");
  require(wanted >= 0 && wanted < 3 && side % 2 == 1 && std::min({scale, jump[0], jump[1]}) > 0,
          "a setting is out of range");
  const double rows = shape[2] + double(side) * jump[0];
  const double columns = shape[3] + double(side) * jump[1];
  require(rows * columns * scale * scale < 0x1p56, "the padded maps are too large");
  const int64_t images = shape[0];
  const Windows w{shape[1], shape[2], shape[3], side, jump[0], jump[1], scale};
  const auto shape_of = [&](int64_t operand) {
    if (operand == 2) return shape;
    return Ints{images, operand ? w.taps : w.channels, w.height * scale, w.fine_width};
  };
  const Ints first_shape = shape_of(wanted == 0), second_shape = shape_of(wanted == 2 ? 1 : 2);
  const Ints output_shape = shape_of(wanted);
  with_wide_float(first.dtype, [&](auto type) {
    using T = decltype(type);
    const T *a = first.dense<T>(first_shape), *b = second.dense<T>(second_shape);
    T* output = call.output<T>(output_shape);
    if (images == 0 || w.fine_area == 0) return;
    if (wanted < 2) return gather(call.threads, w, images, wanted == 1, a, b, output);
    parallel_for(call.threads, images * w.height, [&](int64_t task) {
      const int64_t image = task / w.height;
      T* source = output + image * w.channels * w.height * w.width;
      spread_row(w, task % w.height, a + image * w.channels * w.fine_area,
                 b + image * w.taps * w.fine_area, source);
    });
  });
}
EXPORT(window_sums);

}  // namespace
}  // namespace compat
