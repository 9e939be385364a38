// Sums of points' features `[batch, channels, points]` at indices `[batch, targets, terms]`.
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

// With `spread` it is the transpose, from targets to points. No weights means ones.
void mix_points(Call& call, const Tensor& values, const Tensor& indices,
                const std::optional<Tensor>& weights, int64_t points, bool spread) {
  const int64_t batch = values.sizes(3)[0], channels = values.shape[1];
  const int64_t targets = indices.sizes(3)[1], terms = indices.shape[2];
  const int64_t from = spread ? targets : points, to = spread ? points : targets;
  require(0 <= points && points <= INT32_MAX && terms > 0, "a count is out of range");
  require(weights || terms == 1, "several terms need weights");
  const int32_t* places = indices.dense<int32_t>({batch, targets, terms});
  bool inside = true;
  for (int64_t n = 0, count = indices.count(); n < count; ++n)
    inside &= (places[n] >= 0) & (places[n] < points);
  require(inside, "an index is outside its tensor");

  with_wide_float(values.dtype, [&](auto type) {
    using T = decltype(type);
    const T* input = values.dense<T>({batch, channels, from});
    const T* factors = weights ? weights->dense<T>({batch, targets, terms}) : nullptr;
    T* output = call.output<T>({batch, channels, to});
    parallel_rows(call.threads, batch * channels, from + to, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t start = row / channels * targets * terms;
        const int32_t* place = places + start;
        const T* source = input + row * from;
        T* __restrict result = output + row * to;
        if (spread) std::fill_n(result, to, T{});
        if (!factors && spread)
          for (int64_t n = 0; n < targets; ++n) result[place[n]] += source[n];
        else if (!factors)
          for (int64_t n = 0; n < targets; ++n) result[n] = source[place[n]];
        else
          for (int64_t n = 0; n < targets; ++n) {
            T sum = 0;
            for (int64_t term = n * terms; term < (n + 1) * terms; ++term)
              spread ? result[place[term]] += factors[start + term] * source[n]
                     : sum += factors[start + term] * source[place[term]];
            if (!spread) result[n] = sum;
          }
      }
    });
  });
}
EXPORT(mix_points);

}  // namespace
}  // namespace compat
