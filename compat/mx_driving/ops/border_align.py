"""BorderDet's pooling along the sides of boxes, under mx_driving's names."""

from torch import Tensor

from compat._ops.rois import box_features
from compat._shared.function import Function

__all__ = ["BorderAlignFunction", "border_align"]


def border_align(feature_map: Tensor, rois: Tensor, pooled_size: int) -> Tensor:
    """Return the largest of `pooled_size + 1` samples along each side of each box.

    `feature_map` is `[batch, 4 * channels, height, width]`, and `rois` is `[batch, boxes, 4]` of
    (x1, y1, x2, y2). The result is `[batch, channels, boxes, 4]`: top, left, bottom and right.
    """
    return box_features.border_align(feature_map, rois, pooled_size)


class BorderAlignFunction(Function):
    """The class form of `border_align`, which is called through `apply`."""

    apply = staticmethod(border_align)
