// Finds the three nearest points of a centre's list, for each of the centre's targets.
#include <limits>

#include "core/call.h"
#include "core/parallel.h"

namespace compat {
namespace {

// The three nearest points so far, for a block of targets. Each target is a lane of the vectors.
template <class T>
struct Podium {
  static constexpr int64_t kTargets = 16;
  static constexpr T kFar = std::numeric_limits<T>::infinity();
  T at[3][kTargets] = {}, squares[3][kTargets];
  int32_t points[3][kTargets];
  int64_t count;

  Podium(const T* targets, int64_t left) : count(std::min(left, kTargets)) {
    for (int axis = 0; axis < 3; ++axis) {
      for (int64_t n = 0; n < count; ++n) at[axis][n] = targets[3 * n + axis];
      std::fill_n(squares[axis], kTargets, kFar);
      std::fill_n(points[axis], kTargets, -1);
    }
  }

  void offer(T x, T y, T z, int32_t point) {
#pragma omp simd
    for (int64_t n = 0; n < kTargets; ++n) {
      const T dx = at[0][n] - x, dy = at[1][n] - y, dz = at[2][n] - z;
      const T square = dx * dx + dy * dy + dz * dz;
      const T first = squares[0][n], second = squares[1][n], third = squares[2][n];
      const int32_t best = points[0][n], next = points[1][n], last = points[2][n];
      const T new_second = square < second ? square : second;
      const T new_third = square < third ? square : third;
      const int32_t new_next = square < second ? point : next;
      const int32_t new_last = square < third ? point : last;
      squares[0][n] = square < first ? square : first;
      squares[1][n] = square < first ? first : new_second;
      squares[2][n] = square < second ? second : new_third;
      points[0][n] = square < first ? point : best;
      points[1][n] = square < first ? best : new_next;
      points[2][n] = square < second ? next : new_last;
    }
  }

  // The nearest stands in for a point that is missing.
  void write(T* nearest, int32_t* indices) const {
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
  const int64_t *begins = starts.dense<int64_t>({centres}), *sizes = lengths.dense<int64_t>({centres});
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
      for (int64_t centre = begin; centre < end; ++centre)
        for (int64_t cell = 0; cell < cells; cell += Podium<T>::kTargets) {
          const int64_t offset = 3 * (centre * cells + cell);
          Podium<T> podium(places + offset, cells - cell);
          for (int64_t n = begins[centre], last = n + sizes[centre]; n < last; ++n) {
            const T* at = cloud + 3 * int64_t(lists[n]);
            podium.offer(at[0], at[1], at[2], lists[n]);
          }
          podium.write(nearest + offset, indices + offset);
        }
    });
  });
}
EXPORT(three_nn_among);

}  // namespace
}  // namespace compat
