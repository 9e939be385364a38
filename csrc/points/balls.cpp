// Pointcept's ball queries on stacked clouds. Each starts from the first points of a ball.
#include "core/call.h"
#include "core/parallel.h"
#include "points/cloud.h"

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

// One sample. Each node knows its lowest point, so a crowded ball need not be searched whole.
template <class T>
class Sample {
 public:
  Sample(const T* columns, int64_t stride, int64_t points, int64_t searches)
      : columns_(own_columns(columns, stride, points)),
        cloud_(Cloud<T>{columns_.data(), 3, points}, searches),
        lowest_(2 * cloud_.tree.leaves, 0) {
    const auto& tree = cloud_.tree;
    if (tree.leaves == 1) return;
    for (int64_t leaf = 0; leaf < tree.leaves; ++leaf)
      lowest_[tree.leaves + leaf] = tree.items[tree.start(leaf)];
    for (int64_t node = tree.leaves - 1; node > 0; --node)
      lowest_[node] = std::min(lowest_[2 * node], lowest_[2 * node + 1]);
  }

  // Sets `found` to the first `most` points in the shell, in rising order.
  void first(const T* centre, Shell<T> shell, int64_t most, std::vector<Member<T>>& found) const {
    found.clear();
    Search search{centre, shell, most, found};
    descend(search, 1);
    if (int64_t(found.size()) > most) search.keep_the_first();
    std::sort(found.begin(), found.end(), is_earlier);
  }

 private:
  static constexpr auto is_earlier = [](Member<T> a, Member<T> b) { return a.point < b.point; };

  struct Search {
    const T* centre;
    Shell<T> shell;
    int64_t most;
    std::vector<Member<T>>& found;
    int32_t too_late = INT32_MAX;  // No point from here on can be among the first.

    void keep_the_first() {
      std::nth_element(found.begin(), found.begin() + most - 1, found.end(), is_earlier);
      found.resize(most);
      too_late = found.back().point;
    }
  };

  static Buffer<T> own_columns(const T* columns, int64_t stride, int64_t points) {
    Buffer<T> copy(3, points);
    for (int axis = 0; axis < 3; ++axis)
      std::copy_n(columns + axis * stride, points, copy.data() + axis * points);
    return copy;
  }

  void descend(Search& search, int64_t node) const {
    const auto& tree = cloud_.tree;
    if (node >= tree.leaves) return scan(search, node - tree.leaves);
    const T reach = std::max(search.shell.high, search.shell.touching);
    const int64_t earlier = 2 * node + (lowest_[2 * node + 1] < lowest_[2 * node]);
    for (int64_t child : {earlier, earlier ^ 1})
      if (lowest_[child] < search.too_late &&
          cloud_.sorted.least_square(search.centre, tree.nodes[child]) <= reach)
        descend(search, child);
  }

  void scan(Search& search, int64_t leaf) const {
    const int32_t* items = cloud_.tree.items.data();
    int64_t begin = cloud_.tree.start(leaf), end = cloud_.tree.start(leaf + 1);
    if (search.too_late < INT32_MAX)
      end = std::lower_bound(items + begin, items + end, search.too_late) - items;
    for (; begin < end && items[begin] < search.too_late; begin += kBlock) {
      T squares[kBlock];
      Member<T> inside[kBlock];
      const int64_t length = cloud_.sorted.squares(search.centre, begin, end, squares);
      int64_t count = 0;
      for (int64_t n = 0; n < length; ++n) {
        inside[count] = {items[begin + n], squares[n]};
        count += search.shell.holds(squares[n]);
      }
      search.found.insert(search.found.end(), inside, inside + count);
      if (int64_t(search.found.size()) >= 2 * search.most) search.keep_the_first();
    }
  }

  Buffer<T> columns_;
  IndexedCloud<T> cloud_;
  std::vector<int32_t> lowest_;
};

// Where each sample's rows start, and the last one's end.
Ints starts_of(const Tensor& counts, int64_t batch, int64_t rows) {
  const int64_t* sizes = counts.dense<int64_t>({batch});
  require(rows < INT32_MAX, "a count is out of range");
  Ints starts{0};
  for (int64_t sample = 0; sample < batch; ++sample) {
    require(0 <= sizes[sample] && sizes[sample] <= rows - starts.back(), "a count is out of range");
    starts.push_back(starts.back() + sizes[sample]);
  }
  require(starts.back() == rows, "the counts do not add up");
  return starts;
}

// Calls `take(centre, members)` with the first `most` members of each shell, as rows of the stack.
// One thread takes each run of `kCentresInTask` centres, in order.
template <class T, class Take>
void for_each_shell(Call& call, const Tensor& columns, const Tensor& centres,
                    const Tensor& point_counts, const Tensor& centre_counts, Shell<T> shell,
                    int64_t most, Take take) {
  const int64_t points = columns.sizes(2)[1], count = centres.sizes(2)[1];
  const int64_t batch = point_counts.sizes(1)[0];
  require(0 < most && most <= INT32_MAX, "a count is out of range");
  const T *values = columns.dense<T>({3, points}), *places = centres.dense<T>({3, count});
  const Ints starts = starts_of(point_counts, batch, points);
  const Ints firsts = starts_of(centre_counts, batch, count);
  std::vector<std::optional<Sample<T>>> samples(batch);
  parallel_for(call.threads, batch, [&](int64_t n) {
    if (const int64_t searches = firsts[n + 1] - firsts[n])
      samples[n].emplace(values + starts[n], points, starts[n + 1] - starts[n], searches);
  });
  parallel_ranges(call.threads, count, kCentresInTask, [&](int64_t begin, int64_t end) {
    std::vector<Member<T>> members;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = std::upper_bound(firsts.begin(), firsts.end(), row) - firsts.begin() - 1;
      const T centre[] = {places[row], places[count + row], places[2 * count + row]};
      samples[n]->first(centre, shell, most, members);
      for (auto& member : members) member.point += starts[n];
      take(row, members);
    }
  });
}

// Outputs the lists, and their starts and lengths. Points come as columns, `[3, points]`.
void ball_lists(Call& call, const Tensor& columns, const Tensor& counts, double radius,
                int64_t most) {
  const int64_t points = columns.sizes(2)[1];
  std::vector<std::vector<int32_t>> runs(ceil_div(points, kCentresInTask));
  std::vector<int32_t> lengths(points);
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const auto take = [&](int64_t row, const std::vector<Member<T>>& members) {
      lengths[row] = members.size();
      for (const auto& member : members) runs[row / kCentresInTask].push_back(member.point);
    };
    const Shell<T> ball{0, T(radius) * T(radius), -1};
    for_each_shell(call, columns, columns, counts, counts, ball, most, take);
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
void shell_query(Call& call, const Tensor& columns, const Tensor& centres,
                 const Tensor& point_counts, const Tensor& centre_counts, int64_t wanted,
                 double min_radius, double max_radius, double touching, int64_t candidates) {
  require(0 < wanted && wanted <= 1 << 16, "a count is out of range");
  int32_t* output = call.output<int32_t>({centres.sizes(2)[1], wanted});
  with_wide_float(columns.dtype, [&](auto type) {
    using T = decltype(type);
    const auto take = [&](int64_t row, std::vector<Member<T>>& members) {
      if (candidates) sift(members);
      const int64_t length = members.size();
      const float step = std::max(float(length) / float(wanted), 1.0f);
      for (int64_t slot = 0; slot < wanted; ++slot)
        output[row * wanted + slot] = slot < length ? members[int64_t(step * slot)].point : -1;
    };
    const Shell<T> shell{T(min_radius) * T(min_radius), T(max_radius) * T(max_radius), T(touching)};
    for_each_shell(call, columns, centres, point_counts, centre_counts, shell,
                   candidates ? candidates : wanted, take);
  });
}
EXPORT(shell_query);

}  // namespace
}  // namespace compat
