"""Modulated deformable convolution, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv
from compat._shared.function import Function

__all__ = ["ModulatedDeformConv2dFunction", "modulated_deform_conv2d"]


def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """Return `deform_conv2d` with each tap scaled by `mask`.

    That is `[batch, deformable_groups * taps, out height, out width]`. `bias`, `[out]`, is added,
    although mx_driving drops it.
    """
    return deform_conv(
        x, offset, mask, weight, bias, stride, padding, dilation, groups, deformable_groups
    )


class ModulatedDeformConv2dFunction(Function):
    """The class form of `modulated_deform_conv2d`, which is called through `apply`."""

    apply = staticmethod(modulated_deform_conv2d)
