// The neighbour table of a submanifold layer.
#include <numeric>

#include "core/simd.h"
#include "sparse/links.h"
#include "sparse/sites.h"

namespace compat {
namespace {

// For each key plus `offset`, the first place whose key is not below it. `keys` ends in a sentinel.
// A merge is one long chain of dependent loads, so several parts of it advance side by side.
void seek_shifted(const int64_t* keys, int64_t count, int64_t offset, int32_t* places) {
  constexpr int kParts = 4;
  int64_t source[kParts], target[kParts], end[kParts];
  for (int part = 0; part < kParts; ++part) {
    target[part] = count * part / kParts;
    end[part] = count * (part + 1) / kParts;
    const int64_t first = target[part] < count ? keys[target[part]] + offset : 0;
    source[part] = std::lower_bound(keys, keys + count, first) - keys;
  }
  auto step = [&](int part) {
    const bool is_behind = keys[source[part]] < keys[target[part]] + offset;
    places[target[part]] = int32_t(source[part]);
    source[part] += is_behind;
    target[part] += !is_behind;
  };
  for (;;) {
    int64_t safe_steps = count;
    UNROLL for (int part = 0; part < kParts; ++part)
      safe_steps = std::min(safe_steps, end[part] - target[part]);
    if (safe_steps == 0) break;
    while (safe_steps--) UNROLL for (int part = 0; part < kParts; ++part) step(part);
  }
  UNROLL for (int part = 0; part < kParts; ++part)
    while (target[part] < end[part]) step(part);
}

// Links each target to its place, if that holds its key plus `offset`, and moves the place on.
Links take_matches(const int64_t* keys, int64_t count, int64_t offset, int32_t* places,
                   Link* scratch) {
  Link* next = scratch;
  for (int64_t target = 0; target < count; ++target) {
    const int32_t source = places[target];
    const bool matches = keys[source] == keys[target] + offset;
    *next = {source, int32_t(target)};
    next += matches;
    places[target] = source + matches;
  }
  return {scratch, next};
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
  const int64_t searched = mirrored ? centre : taps;
  // Taps whose offsets are consecutive then share one merge.
  const int64_t run = mirrored && dilation.back() == 1 ? kernel.back() : 1;
  std::vector<Links> links(taps);
  parallel_workers(call.threads, ceil_div(searched, run), [&] {
    return [&, places = Buffer<int32_t>(count), scratch = Buffer<Link>(count)](int64_t task) {
      const int64_t first = task * run;
      int64_t offset = 0;
      for (int64_t axis = axes - 1, rest = first; axis >= 0; rest /= kernel[axis--]) {
        const int64_t step = (rest % kernel[axis] - kernel[axis] / 2) * dilation[axis];
        offset += step * (int64_t{1} << layout.shift[1 + axis]);
      }
      seek_shifted(keys.data(), count, offset, places.data());
      for (int64_t tap = first; tap < std::min(first + run, searched); ++tap)
        links[tap] = take_matches(keys.data(), count, offset++, places.data(), scratch.data());
    };
  });

  auto found_by = [&](int64_t tap) { return tap < searched ? tap : taps - 1 - tap; };
  output_pairs(
      call, taps, [&](int64_t tap) { return tap == centre ? count : links[found_by(tap)].size(); },
      [&](int64_t tap, int32_t* sources, int32_t* targets) {
        if (tap == centre) {
          std::iota(sources, sources + count, 0);
          std::iota(targets, targets + count, 0);
        } else if (tap < searched) {
          unzip(links[tap], sources, targets);
        } else {
          unzip(links[found_by(tap)], targets, sources);
        }
      });
  output_rows(call, sorted, count);
}
EXPORT(submanifold_pairs);

}  // namespace
}  // namespace compat
