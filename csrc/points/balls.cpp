// Pointcept's ball queries on stacked clouds. Each starts from the first points of a ball.
// The last output of each kernel is how many pairs it compared, as in search.cpp.
#include "core/call.h"
#include "points/centres.h"

namespace compat {
namespace {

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

// Sets `found` to the first `most` points in a shell, in rising order. It returns the pairs
// that it compared.
template <class T>
int64_t first_in_shell(const IndexedCloud<T>& cloud, const T* centre, Shell<T> shell, size_t most,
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
  const T limit = std::max(shell.high, shell.touching);
  const int64_t met = cloud.within_and_before(centre, limit, too_late, visit);
  if (found.size() > most) keep_the_first();
  if (!std::is_sorted(found.begin(), found.end(), is_earlier))
    std::sort(found.begin(), found.end(), is_earlier);
  return met;
}

// Calls `take(centre, members)` with the first `most` members of each shell, as rows of the stack.
// `repeat` and the result are those of `for_each_centre`.
template <class T, class Take, class Repeat>
int64_t for_each_shell(Call& call, const Stack<T>& points, const Stack<T>& centres, Shell<T> shell,
                       int64_t most, Take take, Repeat repeat) {
  require(0 < most && most <= INT32_MAX, "a count is out of range");
  auto search = [&, members = std::vector<Member<T>>()](const IndexedCloud<T>& cloud, int64_t start,
                                                        int64_t row) mutable {
    const int64_t met = first_in_shell(cloud, centres.row(row), shell, most, members);
    for (auto& member : members) member.point += start;
    take(row, members);
    return met;
  };
  return for_each_centre(call, points, centres, most, search, repeat);
}

// Outputs the lists, and their starts and lengths.
void ball_lists(Call& call, const Tensor& xyz, const Tensor& counts, double radius, int64_t most) {
  const int64_t points = xyz.sizes(2)[0];
  std::vector<std::vector<int32_t>> lists(points);
  Ints searched(points);  // For each point, the one at the same place whose list it shares.
  std::iota(searched.begin(), searched.end(), 0);
  int64_t pairs = 0, entries = 0;
  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const auto take = [&](int64_t row, const std::vector<Member<T>>& members) {
      lists[row].reserve(members.size());
      for (const auto& member : members) lists[row].push_back(member.point);
    };
    const auto repeat = [&](int64_t from, int64_t to) { searched[to] = from; };
    const Shell<T> ball{0, T(radius) * T(radius), -1};
    const Stack<T> stack(xyz, counts);
    pairs = for_each_shell(call, stack, stack, ball, most, take, repeat);
  });
  for (int64_t row : searched) entries += lists[row].size();
  require(entries <= INT32_MAX, "a count is out of range");
  int32_t* neighbours = call.output<int32_t>({entries});
  int32_t* spans = call.output<int32_t>({points, 2});
  for (int64_t row = 0, start = 0; row < points; ++row) {
    const auto& list = lists[searched[row]];
    std::copy(list.begin(), list.end(), neighbours + start);
    spans[2 * row] = start;
    spans[2 * row + 1] = list.size();
    start += list.size();
  }
  *call.output<int64_t>({1}) = pairs;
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
    const auto repeat = [&](int64_t from, int64_t to) {
      std::copy_n(output + from * wanted, wanted, output + to * wanted);
    };
    const Stack<T> points(xyz, point_counts), places(centres, centre_counts);
    const int64_t most = candidates ? candidates : wanted;
    const int64_t pairs = for_each_shell(call, points, places, shell, most, take, repeat);
    *call.output<int64_t>({1}) = pairs;
  });
}
EXPORT(shell_query);

}  // namespace
}  // namespace compat
