"""Suppression of 3D boxes by their upright footprints, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.layouts import upright_footprints
from compat._ops.boxes.nms import nms
from compat._shared.function import Function

__all__ = ["AdsNms3dNormalFunction", "nms3d_normal", "npu_nms3d_normal"]


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return what `nms3d` does, as if the yaw of each of the boxes `[boxes, 7]` were 0."""
    return nms(upright_footprints("boxes", boxes), scores, None, iou_threshold)


npu_nms3d_normal = nms3d_normal
"""The older name of `nms3d_normal`."""


class AdsNms3dNormalFunction(Function):
    """The class form of `nms3d_normal`, which is called through `apply`."""

    apply = staticmethod(nms3d_normal)
