// Pairs of places while a neighbour table is being built.
#pragma once

#include "core/call.h"
#include "core/parallel.h"

namespace compat {

struct Link {
  int32_t source, target;
};
using Links = std::vector<Link>;

// Outputs the tap starts, the sources and the targets. `count(tap)` is a tap's number of pairs, and
// `write(tap, sources, targets)` fills them in.
template <class Count, class Write>
void output_pairs(Call& call, int64_t taps, Count count, Write write) {
  int64_t* starts = call.output<int64_t>({taps + 1});
  starts[0] = 0;
  for (int64_t tap = 0; tap < taps; ++tap) starts[tap + 1] = starts[tap] + count(tap);
  int32_t* sources = call.output<int32_t>({starts[taps]});
  int32_t* targets = call.output<int32_t>({starts[taps]});
  parallel_for(call.threads, taps,
               [&](int64_t tap) { write(tap, sources + starts[tap], targets + starts[tap]); });
}

inline void unzip(const Links& links, int32_t* sources, int32_t* targets) {
  for (const Link& link : links) {
    *sources++ = link.source;
    *targets++ = link.target;
  }
}

}  // namespace compat
