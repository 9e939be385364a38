"""Suppression of 3D boxes by their turned footprints, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.layouts import footprints
from compat._ops.boxes.nms import nms_rotated
from compat._shared.function import Function

__all__ = ["Nms3dFunction", "nms3d", "npu_nms3d"]


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the int64 rows, best first, of the boxes that no better kept box suppresses.

    `boxes` is `[boxes, 7]` of (x, y, z, dx, dy, dz, yaw), and `scores` is `[boxes]`. An IoU of the
    footprints above `iou_threshold` suppresses.
    """
    return nms_rotated(footprints("boxes", boxes), scores, None, iou_threshold)


npu_nms3d = nms3d
"""The older name of `nms3d`."""


class Nms3dFunction(Function):
    """The class form of `nms3d`, which is called through `apply`."""

    apply = staticmethod(nms3d)
