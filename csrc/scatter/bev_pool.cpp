// Sums runs of points' features `[points, channels]` into their cells `[cells, channels]`.
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

// With `spread` it is the transpose, which copies each cell to its points. The result has `rows`.
void pool_runs(Call& call, const Tensor& values, const Tensor& cells, const Tensor& starts,
               const Tensor& lengths, int64_t rows, bool spread) {
  const int64_t given = values.sizes(2)[0], channels = values.shape[1], runs = cells.sizes(1)[0];
  const int64_t points = spread ? rows : given, grid = spread ? given : rows;
  const int64_t *cell = cells.dense<int64_t>({runs}), *start = starts.dense<int64_t>({runs});
  const int64_t* length = lengths.dense<int64_t>({runs});
  require(0 <= rows && rows <= INT32_MAX && runs <= INT32_MAX, "a count is out of range");
  // Each row of the result is written once, by the thread that has it, from the run that owns it.
  std::vector<int32_t> owners(rows, -1);
  for (int64_t run = 0; run < runs; ++run) {
    require(0 <= cell[run] && cell[run] < grid && start[run] >= 0 && length[run] >= 0 &&
                length[run] <= points - start[run],
            "an index is outside its tensor");
    std::fill_n(owners.begin() + (spread ? start[run] : cell[run]), spread ? length[run] : 1, run);
  }

  with_wide_float(values.dtype, [&](auto type) {
    using T = decltype(type);
    const T* input = values.dense<T>({given, channels});
    T* output = call.output<T>({rows, channels});
    parallel_rows(call.threads, rows, channels, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        T* __restrict result = output + row * channels;
        const int64_t run = owners[row];
        if (spread && run >= 0) {
          std::copy_n(input + cell[run] * channels, channels, result);
          continue;
        }
        std::fill_n(result, channels, T{});
        for (int64_t n = 0; run >= 0 && n < length[run]; ++n) {
          const T* point = input + (start[run] + n) * channels;
          for (int64_t channel = 0; channel < channels; ++channel)
            result[channel] += point[channel];
        }
      }
    });
  });
}
EXPORT(pool_runs);

}  // namespace
}  // namespace compat
