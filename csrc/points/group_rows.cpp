// Between rows `[points, channels]` and groups `[groups, channels, size]`. A row of -1 is zeros.
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

const int32_t* checked_rows(const Tensor& rows, int64_t points) {
  const int32_t* row = rows.dense<int32_t>(rows.sizes(2));
  bool inside = true;
  for (int64_t n = 0, count = rows.count(); n < count; ++n)
    inside &= (row[n] >= -1) & (row[n] < points);
  require(inside, "an index is outside its tensor");
  return row;
}

void group_rows(Call& call, const Tensor& features, const Tensor& rows) {
  const int64_t points = features.sizes(2)[0], channels = features.shape[1];
  const int32_t* row = checked_rows(rows, points);
  const int64_t groups = rows.shape[0], size = rows.shape[1];
  with_wide_float(features.dtype, [&](auto type) {
    using T = decltype(type);
    const T* table = features.dense<T>({points, channels});
    const std::vector<T> zeros(channels);
    const auto source = [&](int64_t at) { return at < 0 ? zeros.data() : table + at * channels; };
    T* output = call.output<T>({groups, channels, size});
    parallel_rows(call.threads, groups, channels * size, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const int32_t* own = row + group * size;
        T* __restrict block = output + group * channels * size;
        int64_t member = 0;
        // Four members lie together in each channel, and so take one store.
        for (; member + 4 <= size; member += 4) {
          const T* from[] = {source(own[member]), source(own[member + 1]), source(own[member + 2]),
                             source(own[member + 3])};
          for (int64_t channel = 0; channel < channels; ++channel)
            for (int n = 0; n < 4; ++n) block[channel * size + member + n] = from[n][channel];
        }
        for (; member < size; ++member)
          for (int64_t channel = 0; channel < channels; ++channel)
            block[channel * size + member] = source(own[member])[channel];
      }
    });
  });
}
EXPORT(group_rows);

// A thread has some of the channels of all rows, so every sum is in the groups' order.
void ungroup_rows(Call& call, const Tensor& grouped, const Tensor& rows, int64_t points) {
  require(0 <= points && points <= INT32_MAX, "a count is out of range");
  const int32_t* row = checked_rows(rows, points);
  const int64_t groups = rows.shape[0], size = rows.shape[1], channels = grouped.sizes(3)[1];
  with_wide_float(grouped.dtype, [&](auto type) {
    using T = decltype(type);
    const T* input = grouped.dense<T>({groups, channels, size});
    T* output = call.output<T>({points, channels});
    std::fill_n(output, points * channels, T{});
    const int64_t grain = 16 * std::max<int64_t>(ceil_div(channels, 16 * call.threads), 1);
    parallel_ranges(call.threads, channels, grain, [&](int64_t begin, int64_t end) {
      WorkMeter meter;
      for (int64_t group = 0; group < groups; ++group, meter.add(size * grain))
        for (int64_t member = 0; member < size; ++member) {
          const int64_t point = row[group * size + member];
          if (point < 0) continue;
          const T* from = input + group * channels * size + member;
          T* __restrict sums = output + point * channels;
          for (int64_t channel = begin; channel < end; ++channel)
            sums[channel] += from[channel * size];
        }
    });
  });
}
EXPORT(ungroup_rows);

}  // namespace
}  // namespace compat
