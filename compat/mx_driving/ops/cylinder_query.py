"""The search for points inside turned cylinders, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import cylinders
from compat._shared.function import Function

__all__ = ["CylinderQuery", "cylinder_query"]


def cylinder_query(
    radius: float, hmin: float, hmax: float, nsample: int, new_xyz: Tensor, xyz: Tensor, rot: Tensor
) -> Tensor:
    """Return the first points in each centre's cylinder, as int32 `[batch, centres, nsample]`.

    A short row is padded with its first point, and one that has none with 0.

    Args:
        radius: A point must be nearer than this to the axis.
        hmin: A point must lie above this along the axis, counted from the centre.
        hmax: A point must lie below this.
        nsample: How many points to find.
        new_xyz: The centres, `[batch, centres, 3]`.
        xyz: The points, `[batch, points, 3]`.
        rot: Matrices `[batch, centres, 3, 3]`, flattened or not. The first column is the axis.
    """
    return cylinders.cylinder_query(xyz, new_xyz, rot, radius, hmin, hmax, nsample)


class CylinderQuery(Function):
    """The class form of `cylinder_query`, which is called through `apply`."""

    apply = staticmethod(cylinder_query)
