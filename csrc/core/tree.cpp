// The sorting that builds a tree, which is slow to compile.
#include "core/tree.h"

#include "core/interrupt.h"

namespace compat {

template <class T, int Axes>
void Tree<T, Axes>::halve(Corner* corners, int64_t first_leaf, int64_t count) const {
  Corner *begin = corners + start(first_leaf), *end = corners + start(first_leaf + count);
  if (count == 1)
    return std::sort(begin, end, [](const auto& a, const auto& b) { return a.item < b.item; });
  check_interrupt();
  Box all = Box::of_nothing();
  for (const Corner* corner = begin; corner < end; ++corner) all.include({corner->at, corner->at});
  int widest = 0;
  for (int axis = 1; axis < Axes; ++axis)
    if (all.high[axis] - all.low[axis] > all.high[widest] - all.low[widest]) widest = axis;
  std::nth_element(begin, corners + start(first_leaf + count / 2), end,
                   [=](const auto& a, const auto& b) { return a.at[widest] < b.at[widest]; });
  halve(corners, first_leaf, count / 2);
  halve(corners, first_leaf + count / 2, count / 2);
}

template class Tree<float, 2>;
template class Tree<double, 2>;
template class Tree<float, 3>;
template class Tree<double, 3>;

}  // namespace compat
