// Builds a cloud's tree, and measures its points.
#include "points/cloud.h"

#include "points/copies.h"

namespace compat {

template <class T>
template <int Count, bool AreFirst>
void Cloud<T>::add_squares(const T* centre, int64_t axis, int64_t begin, int64_t length,
                           T* __restrict sums) const {
  const T* first = columns + axis * points + begin;
  T to[Count];
  std::copy_n(centre + axis, Count, to);
  for (int64_t n = 0; n < length; ++n) {
    T sum = (first[n] - to[0]) * (first[n] - to[0]);
    if (!AreFirst) sum += sums[n];
    for (int next = 1; next < Count; ++next) {
      const T offset = first[next * points + n] - to[next];
      sum += offset * offset;
    }
    sums[n] = sum;
  }
}

template <class T>
int64_t Cloud<T>::squares(const T* centre, int64_t begin, int64_t end, T* __restrict result) const {
  const int64_t length = std::min(kBlock, end - begin);
  int64_t axis = (axes - 1) % 3 + 1;
  if (axis == 3) add_squares<3, true>(centre, 0, begin, length, result);
  if (axis == 2) add_squares<2, true>(centre, 0, begin, length, result);
  if (axis == 1) add_squares<1, true>(centre, 0, begin, length, result);
  for (; axis < axes; axis += 3) add_squares<3, false>(centre, axis, begin, length, result);
  return length;
}

template <class T>
IndexedCloud<T>::IndexedCloud(Cloud<T> cloud, int64_t searches, int64_t copies)
    : given(cloud), sorted(cloud),
      tree(cloud.points, cloud.points, [](int64_t) { return Bounds<T, 3>{}; }) {
  if (!repays_a_tree(cloud.points, searches)) return;
  const auto value = [&](int64_t point, int64_t axis) { return given.value(point, axis); };
  const auto kept = leading_copies(first_copies(given.points, given.axes, value), copies);
  if (given.axes > 3) given.bounded = sorted.bounded = widest_axes(kept);
  tree = Tree<T, 3>(kept.size(), kBlock, [&](int64_t item) {
    return Bounds<T, 3>{given.at(kept[item]), given.at(kept[item])};
  });
  for (int32_t& item : tree.items) item = kept[item];
  sorted.points = kept.size();
  columns = Buffer<T>(sorted.axes, sorted.points);
  sorted.columns = columns.data();
  for (int64_t axis = 0, next = 0; axis < given.axes; ++axis)
    for (int32_t point : tree.items) columns[next++] = given.value(point, axis);
  lowest.resize(2 * tree.leaves);
  for (int64_t node = 2 * tree.leaves - 1; node > 0; --node)
    lowest[node] = node >= tree.leaves ? tree.items[tree.start(node - tree.leaves)]
                                       : std::min(lowest[2 * node], lowest[2 * node + 1]);
}

template <class T>
std::array<int64_t, 3> IndexedCloud<T>::widest_axes(const std::vector<int32_t>& points) const {
  std::vector<std::pair<double, int64_t>> spreads;
  for (int64_t axis = 0; axis < given.axes; ++axis) {
    double spread = 0;
    for (size_t n = 0, half = points.size() / 2; n < half; ++n) {
      const double step = given.value(points[n], axis) - given.value(points[n + half], axis);
      spread += std::isfinite(step) ? std::abs(step) : 0;
    }
    spreads.emplace_back(-spread, axis);
  }
  std::sort(spreads.begin(), spreads.end());
  std::array axes{spreads[0].second, spreads[1].second, spreads[2].second};
  std::sort(axes.begin(), axes.end());
  return axes;
}

template struct Cloud<float>;
template struct Cloud<double>;
template struct IndexedCloud<float>;
template struct IndexedCloud<double>;

}  // namespace compat
