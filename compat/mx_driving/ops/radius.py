"""The search for neighbours within a radius, under mx_driving's names."""

from torch import Tensor

from compat._ops.points.search_graphs import radius_edges_by_pointers
from compat._shared.function import Function

__all__ = ["Radius", "radius"]


def radius(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, r: float, max_num_neighbors: int
) -> Tensor:
    """Pair each row of `y` with the first rows of `x` in its sample that are nearer than `r`.

    Both are `[points, axes]`, and their samples start at `ptr_x` and `ptr_y`, `[batch + 1]`. The
    result is int32 `[2, pairs]`, with the rows of `y` and then those of `x`.
    """
    return radius_edges_by_pointers(x, y, ptr_x, ptr_y, r, max_num_neighbors).int()


class Radius(Function):
    """The class form of `radius`, which is called through `apply`."""

    apply = staticmethod(radius)
