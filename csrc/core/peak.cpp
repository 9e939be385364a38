// Multiply-adds with no memory traffic, which benchmarks time to learn the CPU's peak.
#include "core/call.h"
#include "core/parallel.h"
#include "core/simd.h"

namespace compat {
namespace {

// Outputs: the floating-point operations done over all threads, and sums that keep them alive.
void spin_multiply_adds(Call& call, int64_t rounds, double factor) {
  constexpr int kChains = kRegisters * 3 / 4;
  require(0 <= rounds && rounds <= INT32_MAX, "the number of rounds is out of range");
  *call.output<int64_t>({}) = rounds * kChains * kLanes<float> * 2 * call.threads;
  float* results = call.output<float>({call.threads, kChains, kLanes<float>});
  parallel_for(call.threads, call.threads, [&](int64_t thread) {
    const Vec<float> step = splat(float(factor));
    Vec<float> chains[kChains];
    UNROLL for (int i = 0; i < kChains; ++i) chains[i] = splat(float(i));
    for (int64_t round = 0; round < rounds; ++round)
      UNROLL for (int i = 0; i < kChains; ++i) chains[i] = fma(chains[i], step, step);
    UNROLL for (int i = 0; i < kChains; ++i)
      store(results + (thread * kChains + i) * kLanes<float>, chains[i]);
  });
}
EXPORT(spin_multiply_adds);

}  // namespace
}  // namespace compat
