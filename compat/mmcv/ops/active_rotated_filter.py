"""The rotating filters of Oriented Response Networks."""

from torch import Tensor

from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function

__all__ = ["ActiveRotatedFilterFunction", "active_rotated_filter"]


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """`[out, in, orientations, h, w]` becomes `[out * rotations, in * orientations, h, w]`."""
    return rearrange.active_rotated_filter(input, indices)


class ActiveRotatedFilterFunction(Function):
    apply = staticmethod(active_rotated_filter)
