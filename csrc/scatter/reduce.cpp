// Sums and extremes of groups of a matrix's rows, and their gradients. A group takes its rows in
// their order, on one thread.
#include <limits>
#include <numeric>

#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"

namespace compat {
namespace {

// Up to this many channels, sorting the rows by group would cost more than it saves.
constexpr int64_t kNarrow = 7;
// How many rows ahead to ask for one that lies anywhere, and for how many of its values.
constexpr int64_t kAhead = 12, kFetched = 128;

// Which of `rows` rows belong to each of `count` groups. The list has each row's group, or with
// `by_pointers` each group's first row and then the end of the last.
struct Grouping {
  Grouping(const Tensor& tensor, bool by_pointers, int64_t rows, int64_t count)
      : by_pointers(by_pointers), rows(rows), count(count) {
    require(0 <= rows && rows <= INT32_MAX && 0 <= count && count <= int64_t(INT32_MAX) + 1,
            "there are too many rows or groups");
    list = tensor.dense<int64_t>({by_pointers ? count + 1 : rows});
    if (by_pointers) {
      require(0 <= list[0] && list[count] <= rows && std::is_sorted(list, list + count + 1),
              "indptr must never fall, and must lie within the rows");
    } else {
      bool strays = false;
      for (int64_t row = 0; row < rows; ++row) strays |= uint64_t(list[row]) >= uint64_t(count);
      require(!strays, "index must lie between 0 and the number of groups");
    }
  }

  Ints sizes() const {
    Ints sizes(count);
    if (by_pointers) {
      for (int64_t group = 0; group < count; ++group) sizes[group] = list[group + 1] - list[group];
    } else {
      for (int64_t row = 0; row < rows; ++row) ++sizes[list[row]];
    }
    return sizes;
  }

  // The values that an average group reads and writes.
  int64_t work(int64_t channels) const { return (rows / count + 1) * channels; }

  const int64_t* list;
  bool by_pointers;
  int64_t rows, count;
};

// The rows sorted by group, as a run of places for each.
class Runs {
 public:
  explicit Runs(const Grouping& groups) : starts_(groups.list) {
    if (groups.by_pointers) return;
    // Each entry starts as its run's end, and falls to its start as the run fills from the back.
    own_starts_ = groups.sizes();
    std::partial_sum(own_starts_.begin(), own_starts_.end(), own_starts_.begin());
    own_starts_.push_back(groups.rows);
    order_ = Buffer<int32_t>(groups.rows + kAhead);
    std::fill_n(order_.data() + groups.rows, kAhead, 0);
    for (int64_t row = groups.rows; row-- > 0;) order_[--own_starts_[groups.list[row]]] = row;
    starts_ = own_starts_.data();
  }

  int64_t start(int64_t group) const { return starts_[group]; }
  bool is_shuffled() const { return order_.data(); }
  int64_t row_at(int64_t place) const { return is_shuffled() ? order_[place] : place; }

  // Asks for a row of `matrix` that comes a little after `place`. The runs must be shuffled.
  template <class T>
  INLINE void prefetch_ahead(const T* matrix, int64_t channels, int64_t place) const {
    prefetch(matrix + order_[place + kAhead] * channels, std::min(channels, kFetched));
  }

 private:
  const int64_t* starts_;
  Ints own_starts_;
  Buffer<int32_t> order_;
};

// A fold's `State<Lanes>` holds the results of that many channels of one group. `start` gives the
// state of no rows, `take` adds a row, and `finish` ends a group of `size` rows.
template <class T>
struct Sum {
  template <int Lanes>
  struct State {
    Vec<T, Lanes> total;
  };

  template <int Lanes>
  INLINE State<Lanes> start() const {
    return {Vec<T, Lanes>{}};
  }

  template <int Lanes>
  INLINE void take(State<Lanes>& state, Vec<T, Lanes> values, int64_t) const {
    state.total += values;
  }

  template <int Lanes>
  INLINE void finish(State<Lanes> state, int64_t at, int64_t size) const {
    if (mean && size > 1) state.total /= T(size);
    std::memcpy(sums + at, &state.total, sizeof state.total);
  }

  bool needs_sizes() const { return mean; }

  T* sums;
  bool mean;
};

template <class T, bool Largest>
struct Pick {
  using Limits = std::numeric_limits<T>;
  // A row's number is as wide as a value, so that one comparison selects both.
  using Row = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

  template <int Lanes>
  struct State {
    Vec<T, Lanes> best;
    Vec<Row, Lanes> winner;
  };

  template <int Lanes>
  INLINE State<Lanes> start() const {
    const T worst = Largest ? -Limits::infinity() : Limits::infinity();
    return {Vec<T, Lanes>{} + worst, Vec<Row, Lanes>{} + nobody};
  }

  template <int Lanes>
  INLINE void take(State<Lanes>& state, Vec<T, Lanes> values, int64_t row) const {
    auto wins = Largest ? values > state.best : values < state.best;
    if constexpr (!Limits::has_infinity) wins |= state.winner == nobody;
    state.best = wins ? values : state.best;
    state.winner = wins ? Vec<Row, Lanes>{} + Row(row) : state.winner;
  }

  template <int Lanes>
  INLINE void finish(State<Lanes> state, int64_t at, int64_t) const {
    state.best = state.winner == nobody ? Vec<T, Lanes>{} : state.best;
    const auto wide = __builtin_convertvector(state.winner, Vec<int64_t, Lanes>);
    std::memcpy(best + at, &state.best, sizeof state.best);
    std::memcpy(winners + at, &wide, sizeof wide);
  }

  bool needs_sizes() const { return false; }

  T* best;
  int64_t* winners;
  Row nobody;
};

template <class T, class Fold>
void fold_in_row_order(const T* src, int64_t channels, const Grouping& groups, const Fold fold) {
  const bool needs_sizes = fold.needs_sizes();
  std::vector states(groups.count * channels, fold.template start<1>());
  const int64_t *index = groups.list, rows = groups.rows;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t n = 0; n < channels; ++n)
      fold.template take<1>(states[index[row] * channels + n], Vec<T, 1>{*src++}, row);
  const Ints sizes = needs_sizes ? groups.sizes() : Ints();
  for (int64_t group = 0; group < groups.count; ++group)
    for (int64_t at = group * channels; at < (group + 1) * channels; ++at)
      fold.template finish<1>(states[at], at, needs_sizes ? sizes[group] : 0);
}

// Folds `Vectors` times `Lanes` channels of one group, from `column` on, in registers.
template <int Vectors, int Lanes, class T, class Fold>
INLINE void fold_columns(const Fold& fold, const T* src, int64_t channels, const Runs& runs,
                         int64_t group, int64_t column) {
  const int64_t first = runs.start(group), last = runs.start(group + 1);
  const bool fetches = column == 0 && runs.is_shuffled();
  typename Fold::template State<Lanes> states[Vectors];
  UNROLL
  for (auto& state : states) state = fold.template start<Lanes>();
  for (int64_t place = first; place < last; ++place) {
    if (fetches) runs.prefetch_ahead(src, channels, place);
    const int64_t row = runs.row_at(place);
    UNROLL
    for (int n = 0; n < Vectors; ++n) {
      Vec<T, Lanes> values;
      std::memcpy(&values, src + row * channels + column + n * Lanes, sizeof values);
      fold.template take<Lanes>(states[n], values, row);
    }
  }
  UNROLL
  for (int n = 0; n < Vectors; ++n)
    fold.template finish<Lanes>(states[n], group * channels + column + n * Lanes, last - first);
}

template <class T, class Fold>
void fold_groups(int threads, const T* src, int64_t channels, const Grouping& groups,
                 const Fold& shared_fold) {
  if (channels == 0 || groups.count == 0) return;
  if (channels <= kNarrow && !groups.by_pointers)
    return fold_in_row_order(src, channels, groups, shared_fold);
  const Runs runs(groups);
  parallel_rows(threads, groups.count, groups.work(channels), [&](int64_t begin, int64_t end) {
    constexpr int kWide = kLanes<T>, kShort = 16 / sizeof(T), kBlock = 4;
    const Fold fold = shared_fold;
    const int64_t width = channels;
    for (int64_t group = begin; group < end; ++group) {
      int64_t column = 0;
      for (; column + kBlock * kWide <= width; column += kBlock * kWide)
        fold_columns<kBlock, kWide>(fold, src, width, runs, group, column);
      // The last vector may overlap the one before it, and then writes the same results again.
      for (; width >= kWide && column < width; column += kWide)
        fold_columns<1, kWide>(fold, src, width, runs, group, std::min(column, width - kWide));
      for (; kWide > kShort && width >= kShort && column < width; column += kShort)
        fold_columns<1, kShort>(fold, src, width, runs, group, std::min(column, width - kShort));
      for (; column < width; ++column) fold_columns<1, 1>(fold, src, width, runs, group, column);
    }
  });
}

// Outputs each group's sum or mean. Integers have no mean, and their sums wrap around.
void sum_groups(Call& call, const Tensor& src, const Tensor& list, bool by_pointers, int64_t count,
                bool mean) {
  const int64_t rows = src.sizes(2)[0], channels = src.shape[1];
  const Grouping groups(list, by_pointers, rows, count);
  auto run = [&](auto* values, auto* sums) {
    using T = std::decay_t<decltype(*sums)>;
    fold_groups(call.threads, values, channels, groups, Sum<T>{sums, mean});
  };
  if (src.dtype == DType::int64) {
    require(!mean, "integers have no mean");
    return run(reinterpret_cast<const uint64_t*>(src.dense<int64_t>({rows, channels})),
               reinterpret_cast<uint64_t*>(call.output<int64_t>({count, channels})));
  }
  with_wide_float(src.dtype, [&](auto type) {
    using T = decltype(type);
    run(src.dense<T>({rows, channels}), call.output<T>({count, channels}));
  });
}
EXPORT(sum_groups);

// Outputs each group's largest or least value, and the first row that has it. NaN never wins, nor
// does the worse infinity. Without a winner they are 0 and the number of rows.
void pick_in_groups(Call& call, const Tensor& src, const Tensor& list, bool by_pointers,
                    int64_t count, bool largest) {
  const int64_t rows = src.sizes(2)[0], channels = src.shape[1];
  const Grouping groups(list, by_pointers, rows, count);
  auto run = [&](auto type) {
    using T = decltype(type);
    const T* values = src.dense<T>({rows, channels});
    T* best = call.output<T>({count, channels});
    int64_t* winners = call.output<int64_t>({count, channels});
    const int32_t nobody = rows;
    if (largest) {
      fold_groups(call.threads, values, channels, groups, Pick<T, true>{best, winners, nobody});
    } else {
      fold_groups(call.threads, values, channels, groups, Pick<T, false>{best, winners, nobody});
    }
  };
  src.dtype == DType::int64 ? run(int64_t{}) : with_wide_float(src.dtype, run);
}
EXPORT(pick_in_groups);

// Outputs for each row its group's values, which `mean` divides by the group's size. A row in no
// group is 0. This is the gradient of `sum_groups`.
void spread_groups(Call& call, const Tensor& values, const Tensor& list, bool by_pointers,
                   int64_t rows, bool mean) {
  const int64_t count = values.sizes(2)[0], channels = values.shape[1];
  const Grouping groups(list, by_pointers, rows, count);
  const Ints sizes = mean ? groups.sizes() : Ints();
  with_wide_float(values.dtype, [&](auto type) {
    using T = decltype(type);
    const T* table = values.dense<T>({count, channels});
    T* output = call.output<T>({rows, channels});
    parallel_rows(call.threads, rows, channels, [&](int64_t begin, int64_t end) {
      const int64_t width = channels, *entries = groups.list;
      auto copy = [&](int64_t row, int64_t group) INLINED {
        const T* __restrict from = table + group * width;
        T* __restrict to = output + row * width;
        const T share = mean ? T(1) / T(sizes[group]) : T(1);
        for (int64_t n = 0; n < width; ++n) to[n] = from[n] * share;
      };
      if (!by_pointers) {
        for (int64_t row = begin; row < end; ++row) {
          if (width > kNarrow && row + kAhead < rows)
            prefetch(table + entries[row + kAhead] * width, std::min(width, kFetched));
          copy(row, entries[row]);
        }
        return;
      }
      int64_t passed = std::upper_bound(entries, entries + count + 1, begin) - entries;
      for (int64_t row = begin; row < end; ++row) {
        while (passed <= count && entries[passed] <= row) ++passed;
        if (passed == 0 || passed > count) {
          std::fill_n(output + row * width, width, T(0));
        } else {
          copy(row, passed - 1);
        }
      }
    });
  });
}
EXPORT(spread_groups);

// Outputs `rows` rows of zeros, with each value at its winner's row, if it has one. This is the
// gradient of `pick_in_groups`, whose winners it takes.
void place_at_winners(Call& call, const Tensor& values, const Tensor& winners, const Tensor& list,
                      bool by_pointers, int64_t rows) {
  const int64_t count = values.sizes(2)[0], channels = values.shape[1];
  const Grouping groups(list, by_pointers, rows, count);
  const int64_t* holders = winners.dense<int64_t>({count, channels});
  with_wide_float(values.dtype, [&](auto type) {
    using T = decltype(type);
    const T* table = values.dense<T>({count, channels});
    T* output = call.output<T>({rows, channels});
    auto clear = [&](int64_t begin, int64_t end) INLINED {
      std::fill(output + begin * channels, output + end * channels, T(0));
    };
    auto place = [&](int64_t group) INLINED {
      const int64_t width = channels, at = group * width;
      for (int64_t n = 0; n < width; ++n)
        if (uint64_t(holders[at + n]) < uint64_t(rows))
          output[holders[at + n] * width + n] = table[at + n];
    };
    if (channels <= kNarrow || count == 0) {
      clear(0, rows);
      for (int64_t group = 0; group < count; ++group) place(group);
      return;
    }
    // A group's rows are cleared just before its values are placed, which then find them cached.
    const Runs runs(groups);
    clear(0, runs.start(0));
    clear(runs.start(count), rows);
    parallel_rows(call.threads, count, groups.work(channels), [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        if (by_pointers) clear(runs.start(group), runs.start(group + 1));
        for (int64_t at = runs.start(group); !by_pointers && at < runs.start(group + 1); ++at) {
          runs.prefetch_ahead(output, channels, at);
          clear(runs.row_at(at), runs.row_at(at) + 1);
        }
        place(group);
      }
    });
  });
}
EXPORT(place_at_winners);

}  // namespace
}  // namespace compat
