// Lists the points around each centre of stacked samples, and the cells that they fall in.
// The last output of each kernel is how many pairs it compared, as in search.cpp.
#include "core/call.h"
#include "points/stack.h"
#include "points/vector_pool/neighbourhoods.h"

namespace compat {
namespace {

using List = std::vector<int32_t>;

// The points and the centres of the same samples.
template <class T>
struct Scene {
  Stack<T> points, centres;

  Scene(const Tensor& xyz, const Tensor& places, const Tensor& counts, const Tensor& centre_counts)
      : points(xyz, counts), centres(places, centre_counts) {
    require(points.axes == 3 && centres.axes == 3, "points must have three axes");
    require(points.samples() == centres.samples(), "the counts differ in length");
  }

  // Outputs what `append(sample, centre, list)` adds for each centre in turn, as rows of the shape
  // `row`. Each thread has its own copy of `append`. Both return the pairs that they compared.
  template <class Append>
  int64_t output_lists(Call& call, Ints row, const Append& append) const {
    constexpr int64_t kGrain = 64;
    const int64_t count = centres.rows();
    const Ints& starts = centres.starts;
    std::vector<std::optional<Sample<T>>> samples(points.samples());
    parallel_for(call.threads, samples.size(), [&](int64_t n) {
      if (centres.size(n)) samples[n].emplace(points.values, points.starts[n], points.size(n));
    });
    std::vector<List> lists(ceil_div(count, kGrain));
    std::atomic<int64_t> pairs{0};
    parallel_workers(call.threads, lists.size(), [&] {
      return [&, own = append](int64_t task) mutable {
        const int64_t end = std::min(count, (task + 1) * kGrain);
        int64_t met = 0;
        for (int64_t centre = task * kGrain; centre < end; ++centre) {
          check_interrupt();
          const auto after = std::upper_bound(starts.begin(), starts.end(), centre);
          met += own(*samples[after - starts.begin() - 1], centre, lists[task]);
        }
        pairs += met;
      };
    });
    int64_t values = 0;
    for (const List& list : lists) values += list.size();
    row.insert(row.begin(), row.empty() ? values : values / row[0]);
    int32_t* output = call.output<int32_t>(row);
    for (const List& list : lists) output = std::copy(list.begin(), list.end(), output);
    return pairs;
  }
};

void stacked_neighbours(Call& call, const Tensor& xyz, const Tensor& centres, const Tensor& counts,
                        const Tensor& centre_counts, double reach, int64_t most, bool ball) {
  require(0 < most && most <= INT32_MAX, "a count is out of range");
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const Scene<T> scene(xyz, centres, counts, centre_counts);
    const Region<T> region{T(reach), ball};
    List lengths(scene.centres.rows());
    const auto append = [&, first = FirstPoints()](const Sample<T>& sample, int64_t centre,
                                                   List& list) mutable {
      const int64_t met = first.search(sample, region, scene.centres.row(centre), most);
      const List& found = first.found();
      list.insert(list.end(), found.begin(), found.end());
      lengths[centre] = found.size();
      return met;
    };
    const int64_t pairs = scene.output_lists(call, {}, append);
    std::copy(lengths.begin(), lengths.end(), call.output<int32_t>({scene.centres.rows()}));
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(stacked_neighbours);

// The cells of the cube around a centre, with z fastest.
template <class T>
struct Grid {
  T reach;
  std::array<int32_t, 3> counts;

  int32_t cells() const { return counts[0] * counts[1] * counts[2]; }

  int32_t cell_of(const T* point, const T* centre) const {
    int32_t cell = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const T count = counts[axis];
      const T along = (point[axis] - centre[axis] + reach) / (reach * 2 / count);
      cell = cell * counts[axis] + int32_t(along > 0 ? std::min(along, count) : 0);
    }
    return std::min(cell, cells() - 1);
  }
};

// Lists a centre's members as (point, centre, cell), by cell and then by point.
template <class T>
struct CellMembers {
  const Scene<T>& scene;
  Region<T> region;
  Grid<T> grid;
  int64_t most;
  bool first_only;
  FirstPoints first{};
  List earliest{};
  std::vector<std::pair<int32_t, int32_t>> members{};  // Of a cell and a point.

  int64_t operator()(const Sample<T>& sample, int64_t centre, List& list) {
    const T* middle = scene.centres.row(centre);
    members.clear();
    const int64_t met = first_only ? find_first_of_each_cell(sample, middle) : find(sample, middle);
    std::sort(members.begin(), members.end());
    for (const auto& [cell, point] : members)
      list.insert(list.end(), {point, int32_t(centre), cell});
    return met;
  }

  int64_t find(const Sample<T>& sample, const T* middle) {
    const int64_t met = first.search(sample, region, middle, most);
    for (int64_t point : first.found())
      members.emplace_back(grid.cell_of(scene.points.row(point), middle), point);
    return met;
  }

  int64_t find_first_of_each_cell(const Sample<T>& sample, const T* middle) {
    earliest.assign(grid.cells(), INT32_MAX);
    const auto is_spent = [&](const Bounds<T, 3>& bounds, int32_t point) {
      return bounds.low == bounds.high && earliest[grid.cell_of(bounds.low.data(), middle)] < point;
    };
    const int64_t met = sample.search(region, middle, is_spent, [&](int32_t point) {
      int32_t& best = earliest[grid.cell_of(scene.points.row(point), middle)];
      best = std::min(best, point);
    });
    for (int32_t cell = 0; cell < grid.cells(); ++cell)
      if (earliest[cell] < INT32_MAX) members.emplace_back(cell, earliest[cell]);
    if (int64_t(members.size()) <= most) return met;
    std::nth_element(members.begin(), members.begin() + most, members.end(),
                     [](const auto& a, const auto& b) { return a.second < b.second; });
    members.resize(most);
    return met;
  }
};

void cell_members(Call& call, const Tensor& xyz, const Tensor& centres, const Tensor& counts,
                  const Tensor& centre_counts, double reach, int64_t most, bool ball,
                  const Ints& grid, bool first_only) {
  constexpr int64_t kMostCells = 1 << 20;
  require(0 < most && most <= INT32_MAX && grid.size() == 3, "a count is out of range");
  for (int64_t cells : grid) require(0 < cells && cells <= kMostCells, "a count is out of range");
  require(grid[0] * grid[1] * grid[2] <= kMostCells, "a count is out of range");
  const std::array sides{int32_t(grid[0]), int32_t(grid[1]), int32_t(grid[2])};
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const Scene<T> scene(xyz, centres, counts, centre_counts);
    const CellMembers<T> members{scene, {T(reach), ball}, {T(reach), sides}, most, first_only};
    const int64_t pairs = scene.output_lists(call, {3}, members);
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(cell_members);

}  // namespace
}  // namespace compat
