"""The gathering of the features of chosen points."""

from torch import Tensor

from compat._ops.points import gather as point_gather
from compat.mmcv.ops._function import Function, applied

__all__ = ["GatherPoints", "gather_points"]


@applied
def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Return the features of the points at the given indices.

    Args:
        features: `[batch, channels, points]`. They get a gradient.
        indices: `[batch, chosen]` in int32 or int64, from 0 to `points - 1`.

    Returns:
        `[batch, channels, chosen]`.

    Raises:
        ValueError: If an index is outside the points. A GPU gives NaN for what would read it
            instead, and raises at a later call or at `compat.synchronize()`.
    """
    return point_gather.gather_points(features, indices)


class GatherPoints(Function):
    """The autograd function whose `apply` is `gather_points`."""

    apply = staticmethod(gather_points)
