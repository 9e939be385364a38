"""BorderAlign: the largest sample along each side of a box."""

from torch import Tensor

from compat._ops.rois import box_features
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import PrintsSettings

__all__ = ["BorderAlign", "BorderAlignFunction", "border_align"]


def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    """The result is `[batch, channels / 4, boxes, 4]`, for the top, left, bottom and right."""
    return box_features.border_align(input, boxes, pool_size)


class BorderAlign(PrintsSettings):
    _printed = ("pool_size",)

    def __init__(self, pool_size: int) -> None:
        super().__init__()
        self.pool_size = pool_size

    def forward(self, input: Tensor, boxes: Tensor) -> Tensor:
        return border_align(input, boxes, self.pool_size)


class BorderAlignFunction(Function):
    apply = staticmethod(border_align)
