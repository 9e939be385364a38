// Sums over points, each of which joins a weight, a source row and a target row.
#include <numeric>

#include "core/call.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// The points' three tables, checked. A point whose source or target is -1 is dropped.
struct Points {
  int64_t count;
  const int32_t *place, *source, *target;

  Points(const Tensor& places, const Tensor& sources, const Tensor& targets, int64_t weights,
         int64_t source_rows, int64_t target_rows)
      : count(places.sizes(1)[0]),
        place(checked(places, 0, weights)),
        source(checked(sources, -1, source_rows)),
        target(checked(targets, -1, target_rows)) {}

  bool is_kept(int64_t point) const { return (source[point] | target[point]) >= 0; }

  // Whether all are kept, and their targets never fall.
  bool are_in_order() const {
    int32_t faults = count > 0 && !is_kept(0);
    for (int64_t i = 1; i < count; ++i) faults |= (target[i] < target[i - 1]) | (source[i] < 0);
    return !faults;
  }

  // Where they are in order, the first point whose target is at least `row`.
  int64_t first_from(int64_t row) const {
    return std::lower_bound(target, target + count, row) - target;
  }

 private:
  const int32_t* checked(const Tensor& table, int32_t least, int64_t end) const {
    require(count <= INT32_MAX && 0 <= end && end <= INT32_MAX, "a count is out of range");
    const int32_t* entry = table.dense<int32_t>({count});
    int32_t strays = 0;
    for (int64_t i = 0; i < count; ++i) strays |= (entry[i] < least) | (entry[i] >= int32_t(end));
    require(!strays, "an index is outside its tensor");
    return entry;
  }
};

template <class T>
struct Term {
  T weight;
  int32_t source;
};

// Writes `Vectors` vectors of one target's channels, which stay in registers while they add up.
template <int Vectors, class T>
INLINE void sum_block(const Term<T>* term, const Term<T>* end, const T* rows, int64_t channels,
                      T* result) {
  Vec<T> sums[Vectors] = {};
  for (; term < end; ++term) {
    const Vec<T> weight = splat(term->weight);
    const T* row = rows + term->source * channels;
    UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[v] = fma(weight, load(row + v * kLanes<T>), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < Vectors; ++v) store(result + v * kLanes<T>, sums[v]);
}

template <class T>
void sum_terms(const Term<T>* first, const Term<T>* end, const T* rows, int64_t channels,
               T* result) {
  constexpr int kMost = 10, kWidth = kLanes<T>;
  if (channels < kWidth) {
    std::fill_n(result, channels, T{});
    for (const Term<T>* term = first; term < end; ++term)
      for (int64_t c = 0; c < channels; ++c)
        result[c] += term->weight * rows[term->source * channels + c];
    return;
  }
  for (int64_t c = 0; c + kWidth <= channels; c += kMost * kWidth)
    with_constant<kMost>((channels - c) / kWidth, [&](auto vectors) INLINED {
      sum_block<decltype(vectors)::value>(first, end, rows + c, channels, result + c);
    });
  // The last vector overlaps the one before, and writes the same values there.
  if (const int64_t c = channels - kWidth; channels % kWidth)
    sum_block<1>(first, end, rows + c, channels, result + c);
}

// The kept points' terms, by a counting sort. Target t's go from `edges[t]` to the next edge.
template <class T>
Buffer<Term<T>> sorted_terms(const Points& points, const T* weight, std::vector<int32_t>& edges) {
  for (int64_t i = 0; i < points.count; ++i)
    if (points.is_kept(i)) ++edges[points.target[i] + int64_t{2}];
  std::partial_sum(edges.begin(), edges.end(), edges.begin());
  Buffer<Term<T>> terms(edges.back());
  for (int64_t i = 0; i < points.count; ++i)
    if (points.is_kept(i))
      terms[edges[points.target[i] + 1]++] = {weight[points.place[i]], points.source[i]};
  return terms;
}

// `result[target] += weights[place] * rows[source]`, in the points' order. The result has `count`.
void frustum_sums(Call& call, const Tensor& weights, const Tensor& rows, const Tensor& places,
                  const Tensor& sources, const Tensor& targets, int64_t count) {
  const int64_t given = rows.sizes(2)[0], channels = rows.shape[1], depths = weights.sizes(1)[0];
  const Points points(places, sources, targets, depths, given, count);

  with_wide_float(rows.dtype, [&](auto type) {
    using T = decltype(type);
    const T *weight = weights.dense<T>({depths}), *input = rows.dense<T>({given, channels});
    T* output = call.output<T>({count, channels});
    const int64_t work_of_a_row = channels * (1 + points.count / std::max<int64_t>(count, 1));

    if (!points.are_in_order()) {
      std::vector<int32_t> edges(count + 2);
      const Buffer<Term<T>> terms = sorted_terms(points, weight, edges);
      return parallel_rows(call.threads, count, work_of_a_row, [&](int64_t begin, int64_t end) {
        for (int64_t t = begin; t < end; ++t)
          sum_terms(terms.data() + edges[t], terms.data() + edges[t + 1], input, channels,
                    output + t * channels);
      });
    }
    // Version 2 has sorted its points, so each thread finds its own.
    parallel_rows(call.threads, count, work_of_a_row, [&](int64_t begin, int64_t end) {
      const int64_t first = points.first_from(begin), size = points.first_from(end) - first;
      const Buffer<Term<T>> terms(size);
      for (int64_t i = 0; i < size; ++i)
        terms[i] = {weight[points.place[first + i]], points.source[first + i]};
      for (int64_t t = begin, i = 0; t < end; ++t) {
        const Term<T>* own = terms.data() + i;
        while (i < size && points.target[first + i] == t) ++i;
        sum_terms(own, terms.data() + i, input, channels, output + t * channels);
      }
    });
  });
}
EXPORT(frustum_sums);

template <class T>
INLINE T dot(const T* a, const T* b, int64_t channels) {
  Vec<T> sums{};
  int64_t c = 0;
  for (; c + kLanes<T> <= channels; c += kLanes<T>) sums = fma(load(a + c), load(b + c), sums);
  T sum = sum_lanes<T>(sums);
  for (; c < channels; ++c) sum += a[c] * b[c];
  return sum;
}

// `result[place] += dot(rows[source], others[target])`, in the points' order.
void frustum_dots(Call& call, const Tensor& rows, const Tensor& others, const Tensor& places,
                  const Tensor& sources, const Tensor& targets, int64_t count) {
  const int64_t given = rows.sizes(2)[0], channels = rows.shape[1], cells = others.sizes(2)[0];
  const Points points(places, sources, targets, count, given, cells);

  with_wide_float(rows.dtype, [&](auto type) {
    using T = decltype(type);
    const T *left = rows.dense<T>({given, channels}), *right = others.dense<T>({cells, channels});
    T* output = call.output<T>({count});
    Buffer<T> dots(points.count);
    parallel_rows(call.threads, points.count, channels + 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        dots[i] = 0;
        if (points.is_kept(i))
          dots[i] = dot(left + points.source[i] * channels, right + points.target[i] * channels,
                        channels);
      }
    });
    std::fill_n(output, count, T{});
    for (int64_t i = 0; i < points.count; ++i) output[points.place[i]] += dots[i];
  });
}
EXPORT(frustum_dots);

}  // namespace
}  // namespace compat
