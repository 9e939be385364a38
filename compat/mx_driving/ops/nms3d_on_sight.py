"""Suppression of 3D boxes along lines of sight, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.distance_nms import nms_on_sight
from compat._shared.function import Function

__all__ = ["Nms3dOnSightFunction", "nms3d_on_sight", "npu_nms3d_on_sight"]


def nms3d_on_sight(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Return the int64 rows, best first, of the boxes that no better kept box hides.

    `boxes` is `[boxes, 7]` of (x, y, z, dx, dy, dz, yaw), and `scores` is `[boxes]`. One box hides
    another if the nearer is within `threshold` of the ray from the origin to the further. They must
    also be within 5 m and 30 degrees of yaw, on one side of the origin, and outside the 120 degrees
    around +x. As in mx_driving, a `threshold` over 10 suppresses whatever fails those tests too.
    """
    return nms_on_sight(boxes, scores, threshold)


npu_nms3d_on_sight = nms3d_on_sight
"""The older name of `nms3d_on_sight`."""


class Nms3dOnSightFunction(Function):
    """The class form of `nms3d_on_sight`, which is called through `apply`."""

    apply = staticmethod(nms3d_on_sight)
