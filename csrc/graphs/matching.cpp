// A greedy matching.
#include <algorithm>
#include <numeric>

#include "core/call.h"

namespace compat {
namespace {

// Each node in `order` that is still free takes its first free neighbour. Outputs each node's
// cluster, which is the lower of the two.
void greedy_matching(Call& call, const Tensor& row, const Tensor& col, const Tensor& order) {
  const int64_t edges = row.sizes(1)[0], nodes = order.sizes(1)[0];
  const int64_t *from = row.dense<int64_t>({edges}), *to = col.dense<int64_t>({edges});
  const int64_t* turns = order.dense<int64_t>({nodes});
  const auto checked = [=](int64_t node) {
    require(0 <= node && node < nodes, "a node is out of range");
    return node;
  };
  // Filling each node's list from its end leaves `starts` at the lists' starts.
  Ints starts(nodes + 1), neighbours(edges);
  for (int64_t edge = 0; edge < edges; ++edge) ++starts[checked(from[edge])];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t edge = edges; edge-- > 0;) neighbours[--starts[from[edge]]] = checked(to[edge]);
  int64_t* clusters = call.output<int64_t>({nodes});
  std::fill_n(clusters, nodes, -1);
  for (int64_t turn = 0; turn < nodes; ++turn) {
    const int64_t node = checked(turns[turn]);
    if (clusters[node] >= 0) continue;
    clusters[node] = node;
    const auto end = neighbours.begin() + starts[node + 1];
    const auto partner = std::find_if(neighbours.begin() + starts[node], end,
                                      [=](int64_t other) { return clusters[other] < 0; });
    if (partner != end) clusters[node] = clusters[*partner] = std::min(node, *partner);
  }
}
EXPORT(greedy_matching);

}  // namespace
}  // namespace compat
