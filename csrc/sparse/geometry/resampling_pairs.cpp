// The output sites and neighbour table of a strided or transposed layer. The window is a product of
// its axes, so the sites are resampled along one axis at a time, and the steps are chained. A tap
// keeps the order of the sites that it moves, so each step needs merges but no sort.
#include "sparse/links.h"
#include "sparse/sites.h"

namespace compat {
namespace {

struct AxisWindow {
  int64_t size, stride, padding, dilation, out_size;
  bool transposed;
};

using Keys = std::vector<uint64_t>;
using Moved = std::vector<std::vector<Keyed>>;

// For each tap, the sites that it moves to inside the grid, with their old places as rows.
Moved move_sites(int threads, const Keys& keys, const KeyLayout& layout, int axis,
                 const AxisWindow window) {
  const int64_t count = keys.size();
  const int shift = layout.shift[axis];
  const uint64_t other_axes = ~(((uint64_t{1} << layout.width[axis]) - 1) << shift);
  // A tap applies to the sites of one phase of the stride, and lands a fixed way from their base.
  const Buffer<int64_t> bases(count);
  const Buffer<uint32_t> phases(count);
  for (int64_t place = 0; place < count; ++place) {
    const int64_t coordinate = layout.coordinate(keys[place], axis);
    const uint32_t padded = coordinate + window.padding, stride = window.stride;
    bases[place] = window.transposed ? coordinate * stride - window.padding : padded / stride;
    phases[place] = window.transposed ? 0 : padded % stride;
  }
  Moved moved(window.size);
  parallel_workers(threads, window.size, [&] {
    return [&, scratch = Buffer<Keyed>(count)](int64_t tap) {
      const int64_t distance = tap * window.dilation;
      const int64_t way = window.transposed ? distance : -(distance / window.stride);
      const uint32_t phase = window.transposed ? 0 : distance % window.stride;
      const uint64_t end = window.out_size;
      Keyed* next = scratch.data();
      for (int64_t place = 0; place < count; ++place) {
        const uint64_t out = bases[place] + way;
        *next = {(keys[place] & other_axes) | out << shift, int32_t(place), int32_t(tap)};
        next += (phases[place] == phase) & (out < end);
      }
      moved[tap].assign(scratch.data(), next);
    };
  });
  return moved;
}

// The moved sites of all taps within one range of keys.
struct Slab {
  Ints begin, end;  // Within each tap's list.
  Keys keys;        // The distinct ones.
};

// Cuts the keys into ranges that one tap's list fills evenly. The cuts change no result.
std::vector<Slab> cut_slabs(const Moved& moved) {
  constexpr int64_t kSlabSites = 1024, kMostSlabs = 64;
  const auto& longest = *std::max_element(
      moved.begin(), moved.end(), [](auto& a, auto& b) { return a.size() < b.size(); });
  const int64_t count = std::clamp<int64_t>(longest.size() / kSlabSites, 1, kMostSlabs);
  std::vector<Slab> slabs(count);
  for (int64_t slab = 0; slab < count; ++slab) {
    slabs[slab].begin = slab ? slabs[slab - 1].end : Ints(moved.size());
    const auto limit = longest.begin() + longest.size() * (slab + 1) / count;
    const Keyed bound = limit == longest.end() ? Keyed{UINT64_MAX, 0, 0} : *limit;
    for (const auto& list : moved) {
      const auto end = std::lower_bound(list.begin(), list.end(), bound, by_key);
      slabs[slab].end.push_back(end - list.begin());
    }
  }
  return slabs;
}

// Finds the slab's distinct keys, and links its sites to their places among those.
void merge_slab(const Moved& moved, Slab& slab, std::vector<Links>& links) {
  const int64_t taps = moved.size();
  Ints starts{0};
  for (int64_t tap = 0; tap < taps; ++tap)
    starts.push_back(starts.back() + slab.end[tap] - slab.begin[tap]);
  const int64_t count = starts.back();
  Buffer<Keyed> items(count), merged(count);
  for (int64_t tap = 0; tap < taps; ++tap)
    std::copy(moved[tap].begin() + slab.begin[tap], moved[tap].begin() + slab.end[tap],
              &items[starts[tap]]);
  for (int64_t gap = 1; gap < taps; gap *= 2, std::swap(items, merged))
    for (int64_t tap = 0; tap < taps; tap += 2 * gap) {
      const auto list = [&](int64_t step) { return &items[starts[std::min(tap + step, taps)]]; };
      std::merge(list(0), list(gap), list(gap), list(2 * gap), &merged[starts[tap]], by_key);
    }
  slab.keys.resize(count);
  Ints next = slab.begin;
  int64_t place = -1;
  uint64_t previous = UINT64_MAX;
  for (int64_t i = 0; i < count; ++i) {
    const Keyed item = items[i];
    place += item.key != previous;
    slab.keys[place] = previous = item.key;
    links[item.tap][next[item.tap]++] = {item.row, int32_t(place)};
  }
  slab.keys.resize(place + 1);
}

// Replaces `keys` with the distinct moved sites, and links each tap's old places to the new.
std::vector<Links> gather_sites(int threads, const Moved& moved, Keys& keys) {
  std::vector<Links> links;
  for (const auto& list : moved) links.emplace_back(list.size());
  std::vector<Slab> slabs = cut_slabs(moved);
  parallel_for(threads, slabs.size(), [&](int64_t slab) { merge_slab(moved, slabs[slab], links); });
  keys.clear();
  for (const Slab& slab : slabs) {
    require(keys.size() + slab.keys.size() <= INT32_MAX, "the output has more than 2^31 - 1 rows");
    for (size_t tap = 0; tap < links.size(); ++tap)
      for (int64_t i = slab.begin[tap]; i < slab.end[tap]; ++i) links[tap][i].target += keys.size();
    keys.insert(keys.end(), slab.keys.begin(), slab.keys.end());
  }
  return links;
}

// Follows each of `before`, whose targets are places below `count`, by each of `after`.
std::vector<Links> chain(int threads, const std::vector<Links>& before,
                         const std::vector<Links>& after, int64_t count) {
  size_t longest = 0;
  for (const Links& links : before) longest = std::max(longest, links.size());
  std::vector<Links> chained(before.size() * after.size());
  parallel_workers(threads, after.size(), [&] {
    return [&, scratch = Buffer<Link>(longest), onward = Buffer<int32_t>(count)](int64_t last) {
      std::fill_n(onward.data(), count, -1);
      for (const Link link : after[last]) onward[link.source] = link.target;
      for (size_t first = 0; first < before.size(); ++first) {
        Link* next = scratch.data();
        for (const Link link : before[first]) {
          const int32_t target = onward[link.target];
          *next = {link.source, target};
          next += target >= 0;
        }
        chained[first * after.size() + last].assign(scratch.data(), next);
      }
    };
  });
  return chained;
}

// Outputs: tap starts, input places, output places, the input row at each place, and the sorted
// output sites.
void resampling_pairs(Call& call, const Tensor& indices, const Ints& limits, const Ints& out_shape,
                      const Ints& kernel, const Ints& stride, const Ints& padding,
                      const Ints& dilation, bool transposed) {
  const Sites sites(indices, limits);
  const int64_t axes = sites.columns - 1;
  for (const Ints* sizes : {&out_shape, &kernel, &stride, &dilation}) require_each(*sizes, axes, 1);
  require_each(padding, axes, 0);
  const int64_t taps = count_taps(kernel);
  Ints either = limits;
  for (int64_t axis = 0; axis < axes; ++axis)
    either[1 + axis] = std::max(limits[1 + axis], out_shape[axis]);
  const KeyLayout layout(either);
  const Buffer<Keyed> inputs = sites.sorted(layout);
  Keys keys(sites.count);
  for (int64_t place = 0; place < sites.count; ++place) keys[place] = inputs[place].key;

  std::vector<Links> links;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const AxisWindow window{kernel[axis],   stride[axis],    padding[axis],
                            dilation[axis], out_shape[axis], transposed};
    const int64_t count = keys.size();
    const Moved moved = move_sites(call.threads, keys, layout, 1 + axis, window);
    auto step = gather_sites(call.threads, moved, keys);
    links = axis == 0 ? std::move(step) : chain(call.threads, links, step, count);
  }

  output_pairs(
      call, taps, [&](int64_t tap) { return links[tap].size(); },
      [&](int64_t tap, int32_t* from, int32_t* to) { unzip(links[tap], from, to); });
  output_rows(call, inputs, sites.count);
  int32_t* out_indices = call.output<int32_t>({int64_t(keys.size()), sites.columns});
  for (int64_t axis = 0; axis <= axes; ++axis)
    for (size_t site = 0; site < keys.size(); ++site)
      out_indices[site * sites.columns + axis] = layout.coordinate(keys[site], axis);
}
EXPORT(resampling_pairs);

}  // namespace
}  // namespace compat
