"""BorderAlign, which takes the largest sample along each side of a box."""

from torch import Tensor

from compat._ops.rois import box_features
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import PrintsSettings
from compat.mmcv.ops._symbolics import one_node

__all__ = ["BorderAlign", "BorderAlignFunction", "border_align"]


@applied
def border_align(input: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    """Return the largest bilinear sample along each of the four sides of each box.

    The map's edges are treated as in `roi_align`. Only `input` gets a gradient.

    Args:
        input: `[batch, 4 * channels, height, width]`. The four quarters of the channels belong to
            the top, left, bottom and right sides, in that order.
        boxes: `[batch, boxes, 4]`, each `(x1, y1, x2, y2)` in the map's pixels, with the centre of
            pixel `i` at `i`.
        pool_size: The number of equal steps along a side, which is sampled at `pool_size + 1`
            points from one corner to the next.

    Returns:
        `[batch, channels, boxes, 4]` in the dtype of `input`, where the last axis is the top, left,
        bottom and right side.
    """
    return box_features.border_align(input, boxes, pool_size)


class BorderAlign(PrintsSettings):
    """A layer that takes the largest sample along each side of a box, by `border_align`.

    Args:
        pool_size: The number of steps along a side, which has one sample more.
    """

    _printed = ("pool_size",)

    def __init__(self, pool_size: int) -> None:
        super().__init__()
        self.pool_size = pool_size

    def forward(self, input: Tensor, boxes: Tensor) -> Tensor:
        """Return the largest sample on each side of each box, as `[batch, channels, boxes, 4]`.

        Args:
            input: `[batch, 4 * channels, height, width]`, as for `border_align`.
            boxes: `[batch, boxes, 4]`, each `(x1, y1, x2, y2)` in the map's pixels.
        """
        return border_align(input, boxes, self.pool_size)


class BorderAlignFunction(Function):
    """The autograd function whose `apply` is `border_align`."""

    apply = staticmethod(border_align)
    symbolic = one_node("mmcv::MMCVBorderAlign", border_align, "pool_size_i")
