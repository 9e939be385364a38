// Pooling over a neighbour table.
#include "core/call.h"
#include "sparse/pairs.h"

namespace compat {
namespace {

// Starts each target row at zero, and folds its pairs into it in the order of their taps:
// `value = fold(value, source element, target element)`, by the elements' offsets.
template <class T, class Fold>
void fold_pairs(Call& call, const Pairs& pairs, int64_t channels, Fold fold) {
  T* output = call.output<T>({pairs.target_count, channels});
  parallel_ranges(call.threads, pairs.target_count, 256, [&](int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; ++place)
      std::fill_n(output + pairs.target_rows[place] * channels, channels, T{});
    for (int64_t tap = 0; tap < pairs.taps; ++tap)
      for (int64_t pair = pairs.find(tap, begin), last = pairs.find(tap, end); pair < last;
           ++pair) {
        const int64_t source = pairs.source_row(pair) * channels;
        const int64_t target = pairs.target_row(pair) * channels;
        for (int64_t c = 0; c < channels; ++c)
          output[target + c] = fold(output[target + c], source + c, target + c);
      }
  });
}

// The sum of each target's sources, or the largest of them and zero.
void sparse_pool(Call& call, const Tensor& input, bool largest, const Tensor& starts,
                 const Tensor& sources, const Tensor& targets, const Tensor& source_rows,
                 const Tensor& target_rows) {
  const Pairs pairs(call.threads, starts, sources, targets, source_rows, target_rows);
  with_wide_float(input.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t channels = input.sizes(2)[1];
    const T* features = input.dense<T>({pairs.source_count, channels});
    if (largest)
      fold_pairs<T>(call, pairs, channels, [=](T best, int64_t source, int64_t) {
        const T value = features[source];
        return (value > best) | (value != value) ? value : best;
      });
    else
      fold_pairs<T>(call, pairs, channels,
                    [=](T sum, int64_t source, int64_t) { return sum + features[source]; });
  });
}
EXPORT(sparse_pool);

// The sum of each target's sources, over the elements where the two sides' marks are equal.
void sparse_sum_where_equal(Call& call, const Tensor& input, const Tensor& source_marks,
                            const Tensor& target_marks, const Tensor& starts,
                            const Tensor& sources, const Tensor& targets,
                            const Tensor& source_rows, const Tensor& target_rows) {
  const Pairs pairs(call.threads, starts, sources, targets, source_rows, target_rows);
  with_wide_float(input.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t channels = input.sizes(2)[1];
    const T* values = input.dense<T>({pairs.source_count, channels});
    const T* at_source = source_marks.dense<T>({pairs.source_count, channels});
    const T* at_target = target_marks.dense<T>({pairs.target_count, channels});
    fold_pairs<T>(call, pairs, channels, [=](T sum, int64_t source, int64_t target) {
      const T value = values[source];
      return sum + (at_source[source] == at_target[target] ? value : T{});
    });
  });
}
EXPORT(sparse_sum_where_equal);

}  // namespace
}  // namespace compat
