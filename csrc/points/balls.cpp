// Pointcept's ball queries on stacked clouds. Each starts from the first points of a ball.
#include "core/call.h"
#include "core/parallel.h"
#include "points/stack.h"

namespace compat {
namespace {

constexpr int64_t kCentresInTask = 64;

template <class T>
struct Member {
  int32_t point;
  T square;
};

// The squared distances that count: those in [low, high), and those up to `touching`.
template <class T>
struct Shell {
  T low, high, touching;

  bool holds(T square) const { return (square <= touching) | ((square >= low) & (square < high)); }
};

// Sets `found` to the first `most` points in a shell, in rising order.
template <class T>
void first_in_shell(const IndexedCloud<T>& cloud, const T* centre, Shell<T> shell, size_t most,
                    std::vector<Member<T>>& found) {
  const auto is_earlier = [](Member<T> a, Member<T> b) { return a.point < b.point; };
  int32_t too_late = INT32_MAX;
  const auto keep_the_first = [&] {
    std::nth_element(found.begin(), found.begin() + most - 1, found.end(), is_earlier);
    found.resize(most);
    too_late = found.back().point;
  };
  const auto visit = [&](T square, int32_t point) {
    if (point >= too_late || !shell.holds(square)) return;
    found.push_back({point, square});
    if (found.size() == 2 * most) keep_the_first();
  };
  found.clear();
  cloud.within_and_before(centre, std::max(shell.high, shell.touching), too_late, visit);
  if (found.size() > most) keep_the_first();
  if (!std::is_sorted(found.begin(), found.end(), is_earlier))
    std::sort(found.begin(), found.end(), is_earlier);
}

// Calls `take(centre, members)` with the first `most` members of each shell, as rows of the stack.
// One thread takes each run of `kCentresInTask` centres, in order.
template <class T, class Take>
void for_each_shell(Call& call, const Stack<T>& points, const Stack<T>& centres, Shell<T> shell,
                    int64_t most, Take take) {
  const int64_t batch = points.samples();
  require(0 < most && most <= INT32_MAX, "a count is out of range");
  require(centres.samples() == batch && centres.axes == points.axes, "the clouds do not match");
  Buffer<T> columns(points.rows(), points.axes);
  std::vector<std::optional<IndexedCloud<T>>> clouds(batch);
  parallel_for(call.threads, batch, [&](int64_t sample) {
    if (const int64_t searches = centres.size(sample))
      clouds[sample].emplace(points.cloud(sample, columns.data()), searches, most);
  });
  parallel_ranges(call.threads, centres.rows(), kCentresInTask, [&](int64_t begin, int64_t end) {
    const Ints& starts = centres.starts;
    std::vector<Member<T>> members;
    for (int64_t row = begin; row < end; ++row) {
      const auto sample = std::upper_bound(starts.begin(), starts.end(), row) - starts.begin() - 1;
      first_in_shell(*clouds[sample], centres.row(row), shell, most, members);
      for (auto& member : members) member.point += points.starts[sample];
      take(row, members);
    }
  });
}

// Outputs the lists, and their starts and lengths.
void ball_lists(Call& call, const Tensor& xyz, const Tensor& counts, double radius, int64_t most) {
  const int64_t points = xyz.sizes(2)[0];
  std::vector<std::vector<int32_t>> runs(ceil_div(points, kCentresInTask));
  std::vector<int32_t> lengths(points);
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const auto take = [&](int64_t row, const std::vector<Member<T>>& members) {
      lengths[row] = members.size();
      for (const auto& member : members) runs[row / kCentresInTask].push_back(member.point);
    };
    const Shell<T> ball{0, T(radius) * T(radius), -1};
    const Stack<T> stack(xyz, counts);
    for_each_shell(call, stack, stack, ball, most, take);
  });
  const int64_t entries = std::accumulate(lengths.begin(), lengths.end(), int64_t(0));
  require(entries <= INT32_MAX, "a count is out of range");
  int32_t* neighbours = call.output<int32_t>({entries});
  for (const auto& run : runs) neighbours = std::copy(run.begin(), run.end(), neighbours);
  int32_t* spans = call.output<int32_t>({points, 2});
  for (int64_t row = 0, start = 0; row < points; start += lengths[row++]) {
    spans[2 * row] = start;
    spans[2 * row + 1] = lengths[row];
  }
}
EXPORT(ball_lists);

// The second half of a heapsort. The members are no heap, so this does not sort them, but it is
// the order that pointops gives.
template <class T>
void sift(std::vector<Member<T>>& members) {
  for (int64_t end = int64_t(members.size()) - 1; end > 0; --end) {
    const Member<T> sinking = members[end];
    members[end] = members[0];
    int64_t hole = 0;
    for (int64_t child = 1; child < end; hole = child, child = 2 * hole + 1) {
      child += child + 1 < end && members[child + 1].square > members[child].square;
      if (sinking.square > members[child].square) break;
      members[hole] = members[child];
    }
    members[hole] = sinking;
  }
}

// Outputs `[centres, wanted]`, padded with -1. With `candidates`, it takes so many members, sifts
// them, and picks at even steps. With 0, it picks the first.
void shell_query(Call& call, const Tensor& xyz, const Tensor& centres,
                 const Tensor& point_counts, const Tensor& centre_counts, int64_t wanted,
                 double min_radius, double max_radius, double touching, int64_t candidates) {
  require(0 < wanted && wanted <= 1 << 16, "a count is out of range");
  int32_t* output = call.output<int32_t>({centres.sizes(2)[0], wanted});
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const auto take = [&](int64_t row, std::vector<Member<T>>& members) {
      if (candidates) sift(members);
      const int64_t length = members.size();
      const float step = std::max(float(length) / float(wanted), 1.0f);
      for (int64_t slot = 0; slot < wanted; ++slot)
        output[row * wanted + slot] = slot < length ? members[int64_t(step * slot)].point : -1;
    };
    const Shell<T> shell{T(min_radius) * T(min_radius), T(max_radius) * T(max_radius), T(touching)};
    for_each_shell(call, Stack<T>(xyz, point_counts), Stack<T>(centres, centre_counts), shell,
                   candidates ? candidates : wanted, take);
  });
}
EXPORT(shell_query);

}  // namespace
}  // namespace compat
