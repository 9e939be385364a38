// Random walks, from draws that are given.
#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

constexpr int64_t kWalksInTask = 64;

// Compressed rows, which check whatever a walk reads of them.
struct Graph {
  const int64_t *rowptr, *col;
  int64_t nodes, edges;

  int64_t checked(int64_t node) const {
    require(0 <= node && node < nodes, "a node is out of range");
    return node;
  }

  std::pair<int64_t, int64_t> edges_of(int64_t node) const {
    const int64_t begin = rowptr[node], end = rowptr[node + 1];
    require(0 <= begin && begin <= end && end <= edges, "an edge is out of range");
    return {begin, end};
  }

  int64_t target(int64_t edge) const { return checked(col[edge]); }
};

// Chooses a step by node2vec's weights.
template <class T>
class Bias {
 public:
  Bias(const Graph& graph, T p, T q) : graph_(graph), p_(p), q_(q), is_beside_(graph.nodes) {}

  // The rank of the first edge at which the weights' sum passes `draw` of their total.
  int64_t choose(int64_t previous, int64_t here, T draw) {
    const auto [begin, end] = graph_.edges_of(here);
    meter_.add(end - begin);
    mark(previous, true);
    counts_.clear();
    Counts seen{0, 0};
    for (int64_t edge = begin; edge < end; ++edge) {
      const int64_t next = graph_.target(edge);
      seen.back += next == previous;
      seen.near += next != previous && is_beside_[next];
      counts_.push_back(seen);
    }
    mark(previous, false);
    const auto sum_to = [&](const Counts& counts) {
      const int64_t far = &counts - counts_.data() + 1 - counts.back - counts.near;
      return T(counts.back) / p_ + T(counts.near) + T(far) / q_;
    };
    const T share = draw * sum_to(counts_.back());
    const auto is_short = [&](const Counts& counts) { return sum_to(counts) <= share; };
    return std::partition_point(counts_.begin(), counts_.end(), is_short) - counts_.begin();
  }

 private:
  struct Counts {
    int64_t back, near;
  };

  void mark(int64_t node, bool value) {
    const auto [begin, end] = graph_.edges_of(node);
    meter_.add(end - begin);
    for (int64_t edge = begin; edge < end; ++edge) is_beside_[graph_.target(edge)] = value;
  }

  const Graph& graph_;
  T p_, q_;
  std::vector<uint8_t> is_beside_;
  std::vector<Counts> counts_;
  WorkMeter meter_;
};

// Outputs the nodes, `[walks, steps + 1]`, and the edges, `[walks, steps]`.
void random_walks(Call& call, const Tensor& rowptr, const Tensor& col, const Tensor& start,
                  const Tensor& draws, double p, double q) {
  const int64_t walks = draws.sizes(2)[0], steps = draws.shape[1];
  const Graph graph{rowptr.dense<int64_t>(rowptr.sizes(1)), col.dense<int64_t>(col.sizes(1)),
                    rowptr.shape[0] - 1, col.shape[0]};
  const int64_t* firsts = start.dense<int64_t>({walks});
  int64_t* nodes = call.output<int64_t>({walks, steps + 1});
  int64_t* edges = call.output<int64_t>({walks, steps});
  with_wide_float(draws.dtype, [&](auto type) {
    using T = decltype(type);
    const T* all_draws = draws.dense<T>({walks, steps});
    parallel_workers(call.threads, ceil_div(walks, kWalksInTask), [&] {
      std::optional<Bias<T>> bias;
      if (p != 1 || q != 1) bias.emplace(graph, p, q);
      return [&, bias = std::move(bias)](int64_t task) mutable {
        const int64_t first = task * kWalksInTask, last = std::min(walks, first + kWalksInTask);
        for (int64_t walk = first; walk < last; ++walk)
          nodes[walk * (steps + 1)] = graph.checked(firsts[walk]);
        WorkMeter meter;
        // The walks of a task step together, so that their misses of the cache overlap.
        for (int64_t step = 0; step < steps; ++step, meter.add(last - first))
          for (int64_t walk = first; walk < last; ++walk) {
            int64_t* path = nodes + walk * (steps + 1) + step;
            const T draw = all_draws[walk * steps + step];
            require(0 <= draw && draw < 1, "a draw is out of range");
            const auto [begin, end] = graph.edges_of(path[0]);
            const bool is_biased = bias && step > 0 && end - begin > 1;
            const int64_t rank =
                is_biased ? bias->choose(path[-1], path[0], draw) : int64_t(draw * T(end - begin));
            const int64_t edge = begin < end ? std::min(begin + rank, end - 1) : -1;
            edges[walk * steps + step] = edge;
            path[1] = edge < 0 ? path[0] : graph.target(edge);
          }
      };
    });
  });
}
EXPORT(random_walks);

}  // namespace
}  // namespace compat
