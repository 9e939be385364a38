"""Deformable convolution, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv
from compat._shared.function import Function

__all__ = ["DeformConv2dFunction", "deform_conv2d"]


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Convolve `x`, `[batch, in, height, width]`, with taps that `offset` moves.

    `offset` is `[batch, deformable_groups * taps * 2, out height, out width]`, in pixels and with y
    before x. `bias` and `im2col_step` are ignored. The rest, and the result, are as in `conv2d`.
    """
    return deform_conv(
        x, offset, None, weight, None, stride, padding, dilation, groups, deformable_groups
    )


class DeformConv2dFunction(Function):
    """The class form of `deform_conv2d`, which is called through `apply`."""

    apply = staticmethod(deform_conv2d)
