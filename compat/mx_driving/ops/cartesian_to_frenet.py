"""Points' coordinates along and across a polyline, under mx_driving's names."""

from torch import Tensor

from compat._ops.points.paths import frenet_coordinates
from compat._shared.function import Function

__all__ = ["CartesianToFrenet", "cartesian_to_frenet"]


def cartesian_to_frenet(pt: Tensor, poly_line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the start and end of the segment by each point's nearest vertex, and its (s, l).

    `pt` and the three results are `[..., points, 2]`, and `poly_line` is `[..., vertices, 2]`. s is
    the length along the line, and l the distance to its left.
    """
    return frenet_coordinates(pt, poly_line)


class CartesianToFrenet(Function):
    """The class form of `cartesian_to_frenet`, which is called through `apply`."""

    apply = staticmethod(cartesian_to_frenet)
