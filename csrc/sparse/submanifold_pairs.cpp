// The neighbour table of a submanifold layer.
#include <numeric>

#include "core/simd.h"
#include "sparse/sites.h"

namespace compat {
namespace {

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

}  // namespace
}  // namespace compat
