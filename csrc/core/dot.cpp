// Which CPUs have bfloat16's dot product.
#include "core/dot.h"

#if defined(__AVX512F__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "core/call.h"

namespace compat {
namespace {

struct Support {
  bool runs, is_fast;
};

Support find_support() {
#if defined(__AVX512F__)
  unsigned last_subleaf, eax, ebx, ecx, edx;
  __cpuid_count(7, 0, last_subleaf, ebx, ecx, edx);
  const bool has_amx = edx >> 22 & 1;
  __cpuid_count(7, 1, eax, ebx, ecx, edx);
  const bool runs = last_subleaf >= 1 && eax >> 5 & 1;
  // Intel's cores with AMX run the instruction at about half the speed of float32.
  return {runs, runs && !has_amx};
#elif defined(__aarch64__)
  constexpr unsigned long kBFloat16Capability = 1 << 14;
  const bool runs = getauxval(AT_HWCAP2) & kBFloat16Capability;
  return {runs, runs};
#else
  return {true, false};
#endif
}

const Support support = find_support();

// Output: 1 where the dot product is the faster way to multiply bfloat16.
void has_bfloat16_dot(Call& call) { *call.output<uint8_t>({}) = support.is_fast; }
EXPORT(has_bfloat16_dot);

}  // namespace

bool can_multiply_twins() { return support.runs; }

}  // namespace compat
