// Builds neighbour tables by sorting and merging, so the work follows the sites and not the grid.
#include <numeric>

#include "core/call.h"
#include "core/simd.h"
#include "core/sort.h"

namespace compat {
namespace {

constexpr int64_t kMostTaps = 1 << 16;

void require_each(const Ints& values, size_t axes, int64_t least) {
  require(values.size() == axes, "a size has the wrong number of axes");
  for (int64_t value : values) require(least <= value && value <= INT32_MAX, "a size is invalid");
}

int64_t count_taps(const Ints& kernel) {
  int64_t taps = 1;
  for (int64_t size : kernel) require((taps *= size) <= kMostTaps, "the kernel is too large");
  return taps;
}

// The input's sites. `limits` is the batch size, then the spatial shape.
struct Sites {
  int64_t count, columns;
  const int32_t* indices;
  const Ints& limits;

  Sites(const Tensor& tensor, const Ints& limits)
      : count(tensor.sizes(2)[0]),
        columns(limits.size()),
        indices(tensor.dense<int32_t>({count, columns})),
        limits(limits) {
    require(columns >= 2 && count <= INT32_MAX, "indices has an invalid shape");
    require_each(limits, columns, 0);
  }

  // The rows in the order of their sites, with equal sites in the order of their rows.
  Buffer<Keyed> sorted(const KeyLayout& layout) const {
    Buffer<Keyed> items(count);
    bool inside = true;
    for (int64_t row = 0; row < count; ++row) {
      uint64_t key = 0;
      for (int64_t axis = 0; axis < columns; ++axis) {
        const uint64_t coordinate = uint32_t(indices[row * columns + axis]);
        inside &= coordinate < uint64_t(limits[axis]);
        key |= coordinate << layout.shift[axis];
      }
      items[row] = {key, int32_t(row), 0};
    }
    require(inside, "a site is outside the grid or the batch");
    sort_by_key(items, count, layout.bits);
    return items;
  }
};

void output_rows(Call& call, const Buffer<Keyed>& sorted, int64_t count) {
  int32_t* rows = call.output<int32_t>({count});
  for (int64_t place = 0; place < count; ++place) rows[place] = sorted[place].row;
}

struct Match {
  int32_t source, target;
};

// Finds each target whose key plus `offset` is a source's key. `keys` ends in a sentinel. A merge
// is one long chain of dependent loads, so several parts of it advance side by side.
std::vector<Match> match_shifted(const int64_t* keys, int64_t count, int64_t offset,
                                 Match* scratch) {
  constexpr int kParts = 4;
  int64_t source[kParts], target[kParts], end[kParts];
  Match* next[kParts];
  for (int part = 0; part < kParts; ++part) {
    target[part] = count * part / kParts;
    end[part] = count * (part + 1) / kParts;
    next[part] = scratch + target[part];
    const int64_t first = target[part] < count ? keys[target[part]] + offset : 0;
    source[part] = std::lower_bound(keys, keys + count, first) - keys;
  }
  auto step = [&](int part) {
    const int64_t wanted = keys[target[part]] + offset, found = keys[source[part]];
    *next[part] = {int32_t(source[part]), int32_t(target[part])};
    next[part] += wanted == found;
    source[part] += wanted > found;
    target[part] += wanted <= found;
  };
  for (;;) {
    int64_t safe_steps = count;
    UNROLL for (int part = 0; part < kParts; ++part)
      safe_steps = std::min(safe_steps, end[part] - target[part]);
    if (safe_steps == 0) break;
    while (safe_steps--) UNROLL for (int part = 0; part < kParts; ++part) step(part);
  }
  std::vector<Match> matches;
  UNROLL for (int part = 0; part < kParts; ++part) {
    while (target[part] < end[part]) step(part);
    matches.insert(matches.end(), scratch + count * part / kParts, next[part]);
  }
  return matches;
}

// Outputs: tap starts, input places, output places, and the row at each place.
void submanifold_pairs(Call& call, const Tensor& indices, const Ints& limits, const Ints& kernel,
                       const Ints& dilation) {
  const Sites sites(indices, limits);
  const int64_t count = sites.count, axes = sites.columns - 1;
  require_each(kernel, axes, 1);
  require_each(dilation, axes, 1);
  const int64_t taps = count_taps(kernel), centre = taps / 2;
  require(taps % 2 == 1, "a submanifold kernel must be odd");

  // With a margin on every axis, a step off the grid lands on no site, and never on the next line.
  Ints padded = limits;
  for (int64_t axis = 0; axis < axes; ++axis) padded[1 + axis] += kernel[axis] / 2 * dilation[axis];
  const KeyLayout layout(padded);
  require(layout.bits < KeyLayout::kMostBits, "the grid's sites do not fit a 64-bit key");
  const Buffer<Keyed> sorted = sites.sorted(layout);
  Buffer<int64_t> keys(count + 1);
  for (int64_t place = 0; place < count; ++place) keys[place] = sorted[place].key;
  keys[count] = INT64_MAX;

  // Without repeated sites, a tap's pairs are those of the opposite tap, swapped.
  const bool mirrored = std::adjacent_find(&keys[0], &keys[count]) == &keys[count];
  std::vector<std::vector<Match>> matches(taps);
  parallel_workers(call.threads, mirrored ? centre : taps, [&] {
    return [&, scratch = Buffer<Match>(count)](int64_t tap) {
      if (tap == centre) return;
      int64_t offset = 0;
      for (int64_t axis = axes - 1, rest = tap; axis >= 0; rest /= kernel[axis--]) {
        const int64_t step = (rest % kernel[axis] - kernel[axis] / 2) * dilation[axis];
        offset += step * (int64_t{1} << layout.shift[1 + axis]);
      }
      matches[tap] = match_shifted(keys.data(), count, offset, scratch.data());
    };
  });

  auto found_by = [&](int64_t tap) { return mirrored && tap > centre ? taps - 1 - tap : tap; };
  int64_t* starts = call.output<int64_t>({taps + 1});
  starts[0] = 0;
  for (int64_t tap = 0; tap < taps; ++tap)
    starts[tap + 1] = starts[tap] + (tap == centre ? count : matches[found_by(tap)].size());
  int32_t* in_places = call.output<int32_t>({starts[taps]});
  int32_t* out_places = call.output<int32_t>({starts[taps]});
  parallel_for(call.threads, taps, [&](int64_t tap) {
    int32_t *sources = in_places + starts[tap], *targets = out_places + starts[tap];
    if (tap == centre) {
      std::iota(sources, sources + count, 0);
      std::iota(targets, targets + count, 0);
    }
    if (found_by(tap) != tap) std::swap(sources, targets);
    for (const Match& match : matches[found_by(tap)]) {
      *sources++ = match.source;
      *targets++ = match.target;
    }
  });
  output_rows(call, sorted, count);
}
EXPORT(submanifold_pairs);

// Where one axis of a strided or transposed window takes an input coordinate.
struct AxisWindow {
  int64_t stride, padding, out_size, tap_weight;
  int key_shift;
  bool transposed;
  // For a strided window, each tap's distance is `whole` strides and `remainder` cells.
  Ints whole, remainder;

  // Writes each reachable output's share of the key and of the tap number, and counts them.
  int64_t reach(int64_t coordinate, Keyed* reached) const {
    const uint32_t shifted = coordinate + padding;
    const int64_t base = transposed ? coordinate * stride - padding : shifted / uint32_t(stride);
    const int64_t phase = transposed ? 0 : shifted % uint32_t(stride);
    int64_t count = 0;
    for (size_t tap = 0; tap < whole.size(); ++tap) {
      const uint64_t out = base - whole[tap];
      reached[count] = {out << key_shift, 0, int32_t(tap * tap_weight)};
      count += (remainder[tap] == phase) & (out < uint64_t(out_size));
    }
    return count;
  }
};

// Outputs: tap starts, input places, output places, the input row at each place, and the sorted
// output sites.
void resampling_pairs(Call& call, const Tensor& indices, const Ints& limits, const Ints& out_shape,
                      const Ints& kernel, const Ints& stride, const Ints& padding,
                      const Ints& dilation, bool transposed) {
  const Sites sites(indices, limits);
  const int64_t count = sites.count, axes = sites.columns - 1;
  for (const Ints* sizes : {&out_shape, &kernel, &stride, &dilation}) require_each(*sizes, axes, 1);
  require_each(padding, axes, 0);
  const int64_t taps = count_taps(kernel);
  Ints out_limits = out_shape;
  out_limits.insert(out_limits.begin(), limits[0]);
  const KeyLayout in_layout(limits), out_layout(out_limits);
  const Buffer<Keyed> inputs = sites.sorted(in_layout);

  std::vector<AxisWindow> windows;
  for (int64_t axis = 0, tap_weight = taps; axis < axes; ++axis) {
    AxisWindow window{stride[axis], padding[axis], out_shape[axis], tap_weight /= kernel[axis],
                      out_layout.shift[1 + axis], transposed, {}, {}};
    for (int64_t tap = 0; tap < kernel[axis]; ++tap) {
      const int64_t distance = tap * dilation[axis];
      window.whole.push_back(transposed ? -distance : distance / stride[axis]);
      window.remainder.push_back(transposed ? 0 : distance % stride[axis]);
    }
    windows.push_back(std::move(window));
  }

  // Two passes over blocks of inputs: one counts their pairs, and one writes them.
  constexpr int64_t kBlock = 1024;
  const int64_t longest = *std::max_element(kernel.begin(), kernel.end());
  Ints block_starts(ceil_div(count, kBlock) + 1);
  parallel_ranges(call.threads, count, kBlock, [&](int64_t begin, int64_t end) {
    Buffer<Keyed> reached(longest);
    int64_t total = 0;
    for (int64_t place = begin; place < end; ++place) {
      int64_t product = 1;
      for (int64_t axis = 0; axis < axes; ++axis)
        product *= windows[axis].reach(in_layout.coordinate(inputs[place].key, 1 + axis),
                                       reached.data());
      total += product;
    }
    block_starts[begin / kBlock + 1] = total;
  });
  std::partial_sum(block_starts.begin(), block_starts.end(), block_starts.begin());
  const int64_t total = block_starts.back();
  Buffer<Keyed> pairs(total);
  parallel_ranges(call.threads, count, kBlock, [&](int64_t begin, int64_t end) {
    Buffer<Keyed> reached(axes, longest);
    Keyed* next = pairs.data() + block_starts[begin / kBlock];
    for (int64_t place = begin; place < end; ++place) {
      const uint64_t key = inputs[place].key;
      int64_t options[KeyLayout::kMostAxes], product = 1;
      for (int64_t axis = 0; axis < axes; ++axis)
        product *= options[axis] =
            windows[axis].reach(in_layout.coordinate(key, 1 + axis), &reached[axis * longest]);
      if (product == 0) continue;
      next[0] = {uint64_t(in_layout.coordinate(key, 0)) << out_layout.shift[0], int32_t(place), 0};
      for (int64_t axis = 0, made = 1; axis < axes; made *= options[axis++])
        for (int64_t option = options[axis] - 1; option >= 0; --option) {
          const Keyed share = reached[axis * longest + option];
          for (int64_t i = 0; i < made; ++i)
            next[option * made + i] = {next[i].key | share.key, next[i].row,
                                       next[i].tap + share.tap};
        }
      next += product;
    }
  });
  sort_by_key(pairs, total, out_layout.bits);

  int64_t* starts = call.output<int64_t>({taps + 1});
  std::fill_n(starts, taps + 1, 0);
  for (int64_t pair = 0; pair < total; ++pair) ++starts[pairs[pair].tap + 1];
  std::partial_sum(starts, starts + taps + 1, starts);
  int32_t* in_places = call.output<int32_t>({total});
  int32_t* out_places = call.output<int32_t>({total});
  Ints next(starts, starts + taps);
  // The distinct keys gather at the front of `pairs`, behind the loop.
  int64_t out_count = 0;
  uint64_t previous = UINT64_MAX;
  for (int64_t pair = 0; pair < total; ++pair) {
    const Keyed item = pairs[pair];
    out_count += item.key != previous;
    pairs[out_count - 1].key = previous = item.key;
    const int64_t slot = next[item.tap]++;
    in_places[slot] = item.row;
    out_places[slot] = int32_t(out_count - 1);
  }
  require(out_count <= INT32_MAX, "the output has more than 2^31 - 1 rows");
  output_rows(call, inputs, count);
  int32_t* out_indices = call.output<int32_t>({out_count, sites.columns});
  for (int64_t row = 0; row < out_count; ++row)
    for (int64_t axis = 0; axis < sites.columns; ++axis)
      *out_indices++ = out_layout.coordinate(pairs[row].key, axis);
}
EXPORT(resampling_pairs);

}  // namespace
}  // namespace compat
