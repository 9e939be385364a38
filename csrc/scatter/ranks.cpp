// Numbers the members of each group in their own order.
#include <algorithm>
#include <unordered_map>

#include "core/call.h"

namespace compat {
namespace {

void ranks_in_groups(Call& call, const Tensor& groups) {
  const int64_t count = groups.sizes(1)[0];
  const int64_t* group = groups.dense<int64_t>({count});
  int64_t* ranks = call.output<int64_t>({count});
  if (count == 0) return;
  const auto [low, high] = std::minmax_element(group, group + count);
  const uint64_t span = uint64_t(*high) - uint64_t(*low);
  if (span < uint64_t(8 * count)) {
    Ints seen(span + 1);
    for (int64_t n = 0; n < count; ++n) ranks[n] = seen[group[n] - *low]++;
  } else {
    std::unordered_map<int64_t, int64_t> seen;
    for (int64_t n = 0; n < count; ++n) ranks[n] = seen[group[n]]++;
  }
}
EXPORT(ranks_in_groups);

}  // namespace
}  // namespace compat
