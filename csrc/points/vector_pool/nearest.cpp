// Finds the three nearest points of a centre's list, for each of the centre's targets.
#include <limits>

#include "core/call.h"
#include "core/lanes.h"
#include "core/parallel.h"

namespace compat {
namespace {

// The three nearest points so far, for as many targets as a vector has lanes.
template <class T>
struct Podium {
  using Points = Vec<IntLike<T>>;
  Vec<T> at[3] = {}, squares[3];
  Points points[3];
  int64_t count;

  INLINE Podium(const T* targets, int64_t left) : count(std::min<int64_t>(left, kLanes<T>)) {
    for (int axis = 0; axis < 3; ++axis) {
      for (int64_t n = 0; n < count; ++n) at[axis][n] = targets[3 * n + axis];
      squares[axis] = splat(std::numeric_limits<T>::infinity());
      points[axis] = splat<IntLike<T>>(-1);
    }
  }

  INLINE void offer(const T* place, IntLike<T> point) {
    const Vec<T> x = at[0] - place[0], y = at[1] - place[1], z = at[2] - place[2];
    const Vec<T> square = x * x + y * y + z * z;
    const Points beats[] = {square < squares[0], square < squares[1], square < squares[2]};
    UNROLL for (int rank = 2; rank >= 0; --rank) {
      squares[rank] = beats[rank] ? square : squares[rank];
      points[rank] = beats[rank] ? splat(point) : points[rank];
      if (rank == 0) break;
      squares[rank] = beats[rank - 1] ? squares[rank - 1] : squares[rank];
      points[rank] = beats[rank - 1] ? points[rank - 1] : points[rank];
    }
  }

  // The nearest stands in for a point that is missing.
  INLINE void write(T* nearest, int32_t* indices) const {
    for (int64_t n = 0; n < count; ++n)
      for (int rank = 0; rank < 3; ++rank) {
        const int from = points[rank][n] < 0 ? 0 : rank;
        nearest[3 * n + rank] = squares[from][n];
        indices[3 * n + rank] = points[from][n];
      }
  }
};

void three_nn_among(Call& call, const Tensor& xyz, const Tensor& targets, const Tensor& members,
                    const Tensor& starts, const Tensor& lengths) {
  const int64_t points = xyz.sizes(2)[0], listed = members.sizes(1)[0];
  const int64_t centres = targets.sizes(3)[0], cells = targets.shape[1];
  const int32_t* lists = members.dense<int32_t>({listed});
  const int64_t* begins = starts.dense<int64_t>({centres});
  const int64_t* sizes = lengths.dense<int64_t>({centres});
  bool inside = true;
  for (int64_t n = 0; n < listed; ++n) inside &= (lists[n] >= 0) & (lists[n] < points);
  for (int64_t n = 0; n < centres; ++n)
    inside &= begins[n] >= 0 && sizes[n] >= 0 && sizes[n] <= listed - begins[n];
  require(inside, "an index is outside its tensor");

  with_wide_float(xyz.dtype, [&](auto type) {
    using T = decltype(type);
    const T *cloud = xyz.dense<T>({points, 3}), *places = targets.dense<T>({centres, cells, 3});
    T* nearest = call.output<T>({centres, cells, 3});
    int32_t* indices = call.output<int32_t>({centres, cells, 3});
    parallel_ranges(call.threads, centres, 64, [&](int64_t begin, int64_t end) {
      WorkMeter meter;
      for (int64_t centre = begin; centre < end; ++centre)
        for (int64_t cell = 0; cell < cells; cell += kLanes<T>) {
          meter.add(sizes[centre]);
          const int64_t offset = 3 * (centre * cells + cell);
          Podium<T> podium(places + offset, cells - cell);
          for (int64_t n = begins[centre], last = n + sizes[centre]; n < last; ++n)
            podium.offer(cloud + 3 * int64_t(lists[n]), lists[n]);
          podium.write(nearest + offset, indices + offset);
        }
    });
  });
}
EXPORT(three_nn_among);

}  // namespace
}  // namespace compat
