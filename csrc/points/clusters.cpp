// Grows clusters breadth first, along lists of neighbours.
#include <algorithm>

#include "core/call.h"
#include "core/interrupt.h"

namespace compat {
namespace {

// Outputs each member's cluster and point, `[members, 2]`, and the clusters' starts and end.
void breadth_first_clusters(Call& call, const Tensor& labels, const Tensor& neighbours,
                            const Tensor& spans, int64_t least) {
  const int64_t points = labels.sizes(1)[0], entries = neighbours.sizes(1)[0];
  require(points <= INT32_MAX, "a count is out of range");
  const int64_t* label = labels.dense<int64_t>({points});
  const int32_t* listed = neighbours.dense<int32_t>({entries});
  const int32_t* runs = spans.dense<int32_t>({points, 2});

  std::vector<uint8_t> is_taken(points);
  std::vector<int32_t> members, starts{0};
  WorkMeter meter;
  for (int32_t seed = 0; seed < points; ++seed) {
    if (is_taken[seed]) continue;
    is_taken[seed] = true;
    members.push_back(seed);
    for (size_t next = starts.back(); next < members.size(); ++next) {
      const int64_t point = members[next], start = runs[2 * point], length = runs[2 * point + 1];
      require(start >= 0 && length >= 0 && start + length <= entries, "a run is outside its tensor");
      meter.add(1 + length);
      for (int64_t entry = start; entry < start + length; ++entry) {
        const int32_t other = listed[entry];
        require(0 <= other && other < points, "an index is outside its tensor");
        if (is_taken[other] || label[other] != label[seed]) continue;
        is_taken[other] = true;
        members.push_back(other);
      }
    }
    if (int64_t(members.size()) - starts.back() >= least)
      starts.push_back(members.size());
    else
      members.resize(starts.back());
  }

  int32_t* rows = call.output<int32_t>({int64_t(members.size()), 2});
  for (size_t cluster = 0; cluster + 1 < starts.size(); ++cluster)
    for (int32_t member = starts[cluster]; member < starts[cluster + 1]; ++member) {
      *rows++ = cluster;
      *rows++ = members[member];
    }
  std::copy(starts.begin(), starts.end(), call.output<int32_t>({int64_t(starts.size())}));
}
EXPORT(breadth_first_clusters);

}  // namespace
}  // namespace compat
