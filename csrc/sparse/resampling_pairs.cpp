// The output sites and neighbour table of a strided or transposed layer.
#include "sparse/sites.h"

namespace compat {
namespace {

// Where one axis of the window takes an input coordinate.
struct AxisWindow {
  int64_t stride, padding, out_size, tap_weight;
  int key_shift;
  bool transposed;
  // Each tap takes `whole` from the base, and applies to the inputs of one phase of the stride.
  Ints whole, phase;

  int64_t base(int64_t coordinate) const {
    return transposed ? coordinate * stride - padding
                      : uint32_t(coordinate + padding) / uint32_t(stride);
  }

  // Writes each reachable output's share of the key and of the tap number, and counts them.
  int64_t reach(int64_t coordinate, Keyed* reached) const {
    const int64_t from = base(coordinate);
    const int64_t own_phase = transposed ? 0 : coordinate + padding - from * stride;
    const int64_t taps = whole.size();
    int64_t count = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const uint64_t out = from - whole[tap];
      reached[count] = {out << key_shift, 0, int32_t(tap * tap_weight)};
      count += (phase[tap] == own_phase) & (out < uint64_t(out_size));
    }
    return count;
  }

  // A bound on the key's share over all taps.
  uint64_t bound(int64_t coordinate, bool upper) const {
    const int64_t out = base(coordinate) - (upper == transposed ? whole.back() : whole.front());
    return uint64_t(std::clamp<int64_t>(out, 0, out_size - 1)) << key_shift;
  }
};

// The outputs in one range of the sample and the first axis. One thread finds and sorts them.
struct Slab {
  Buffer<Keyed> pairs;
  int64_t pair_count = 0, site_count = 0, first_site = 0;
  // The number of pairs of each tap, and then where they go in the table.
  Ints by_tap;
};

struct Resampler {
  const Keyed* inputs;
  int64_t count, taps;
  KeyLayout in_layout, out_layout;
  std::vector<AxisWindow> windows;

  uint64_t sample_key(const Keyed& input) const {
    return uint64_t(in_layout.coordinate(input.key, 0)) << out_layout.shift[0];
  }

  uint64_t bound(const Keyed& input, bool upper) const {
    return sample_key(input) | windows[0].bound(in_layout.coordinate(input.key, 1), upper);
  }

  int64_t first_input(uint64_t key, bool upper) const {
    auto is_before = [&](const Keyed& input) { return bound(input, upper) < key; };
    return std::partition_point(inputs, inputs + count, is_before) - inputs;
  }

  // The pairs whose output keys are in [low, high), sorted by key and then by input place.
  Slab find_slab(uint64_t low, uint64_t high) const {
    const int64_t first = first_input(low, true);
    const int64_t last = low < high ? std::max(first, first_input(high, false)) : first;
    int64_t capacity = 4 * (last - first) + 2 * taps, used = 0;
    Buffer<Keyed> pairs(capacity), reached(taps);
    for (int64_t place = first; place < last; ++place) {
      if (used + taps > capacity) {
        Buffer<Keyed> larger(capacity *= 2);
        std::copy_n(pairs.data(), used, larger.data());
        pairs = std::move(larger);
      }
      used += expand(place, low, high, &pairs[used], reached.data());
    }
    sort_by_key(pairs, used, out_layout.bits);
    Slab slab{std::move(pairs), used, 0, 0, Ints(taps)};
    for (int64_t pair = 0; pair < used; ++pair) {
      slab.site_count += pair == 0 || slab.pairs[pair].key != slab.pairs[pair - 1].key;
      ++slab.by_tap[slab.pairs[pair].tap];
    }
    return slab;
  }

  // Writes one input's pairs, which are the product of its reach on each axis, and counts them.
  int64_t expand(int64_t place, uint64_t low, uint64_t high, Keyed* pairs, Keyed* reached) const {
    const uint64_t site = inputs[place].key, sample = sample_key(inputs[place]);
    int64_t made = 0, options = windows[0].reach(in_layout.coordinate(site, 1), reached);
    for (int64_t option = 0; option < options; ++option) {
      const uint64_t key = sample | reached[option].key;
      pairs[made] = {key, int32_t(place), reached[option].tap};
      made += (low <= key) & (key < high);
    }
    for (size_t axis = 1; made && axis < windows.size(); ++axis, made *= options) {
      options = windows[axis].reach(in_layout.coordinate(site, 1 + axis), reached);
      for (int64_t option = options - 1; option >= 0; --option)
        for (int64_t i = 0; i < made; ++i)
          pairs[option * made + i] = {pairs[i].key | reached[option].key, pairs[i].row,
                                      pairs[i].tap + reached[option].tap};
    }
    return made;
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

  Resampler resampler{inputs.data(), count, taps, in_layout, out_layout, {}};
  for (int64_t axis = 0, tap_weight = taps; axis < axes; ++axis) {
    AxisWindow window{stride[axis], padding[axis], out_shape[axis], tap_weight /= kernel[axis],
                      out_layout.shift[1 + axis], transposed, {}, {}};
    for (int64_t tap = 0; tap < kernel[axis]; ++tap) {
      const int64_t distance = tap * dilation[axis];
      window.whole.push_back(transposed ? -distance : distance / stride[axis]);
      window.phase.push_back(transposed ? 0 : distance % stride[axis]);
    }
    resampler.windows.push_back(std::move(window));
  }

  const int64_t slab_count = std::min<int64_t>(ceil_div(count, 2048), 256);
  auto cut = [&](int64_t slab) {
    if (slab == 0 || slab == slab_count) return slab ? UINT64_MAX : 0;
    return resampler.bound(inputs[count * slab / slab_count], true);
  };
  std::vector<Slab> slabs(slab_count);
  parallel_for(call.threads, slab_count,
               [&](int64_t slab) { slabs[slab] = resampler.find_slab(cut(slab), cut(slab + 1)); });

  int64_t* starts = call.output<int64_t>({taps + 1});
  int64_t total = starts[0] = 0, out_count = 0;
  for (int64_t tap = 0; tap < taps; starts[++tap] = total)
    for (Slab& slab : slabs) total += std::exchange(slab.by_tap[tap], total);
  for (Slab& slab : slabs) slab.first_site = std::exchange(out_count, out_count + slab.site_count);
  require(out_count <= INT32_MAX, "the output has more than 2^31 - 1 rows");
  int32_t* in_places = call.output<int32_t>({total});
  int32_t* out_places = call.output<int32_t>({total});
  output_rows(call, inputs, count);
  int32_t* out_indices = call.output<int32_t>({out_count, sites.columns});
  parallel_for(call.threads, slab_count, [&](int64_t index) {
    Slab& slab = slabs[index];
    // The distinct keys gather at the front of the pairs, behind the loop.
    uint64_t previous = UINT64_MAX;
    for (int64_t pair = 0, site = -1; pair < slab.pair_count; ++pair) {
      const Keyed item = slab.pairs[pair];
      site += item.key != previous;
      slab.pairs[site].key = previous = item.key;
      const int64_t slot = slab.by_tap[item.tap]++;
      in_places[slot] = item.row;
      out_places[slot] = int32_t(slab.first_site + site);
    }
    int32_t* next = out_indices + slab.first_site * sites.columns;
    for (int64_t site = 0; site < slab.site_count; ++site)
      for (int64_t axis = 0; axis <= axes; ++axis)
        *next++ = out_layout.coordinate(slab.pairs[site].key, axis);
  });
}
EXPORT(resampling_pairs);

}  // namespace
}  // namespace compat
