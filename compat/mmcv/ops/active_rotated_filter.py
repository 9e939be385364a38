"""The rotating filters of Oriented Response Networks."""

from torch import Tensor

from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function, applied

__all__ = ["ActiveRotatedFilterFunction", "active_rotated_filter"]


@applied
def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Return a rotated copy of each convolution filter for each rotation in a table of indices.

    Args:
        input: The filters, `[out, in, orientations, height, width]`. They get a gradient.
        indices: `[orientations, height, width, rotations]` in int32 or int64. It says where each
            rotation puts each entry, as a place in the flattened `[orientations, height, width]`
            that counts from 1. If entries collide the last wins, and a place that gets none is 0.

    Returns:
        `[out * rotations, in * orientations, height, width]`, with the rotations of one filter next
        to each other.

    Raises:
        ValueError: If an index is outside the filter. A GPU gives NaN instead, and raises at a
            later call or at `compat.synchronize()`.
    """
    return rearrange.active_rotated_filter(input, indices)


class ActiveRotatedFilterFunction(Function):
    """The autograd function whose `apply` is `active_rotated_filter`."""

    apply = staticmethod(active_rotated_filter)
