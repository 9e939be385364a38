"""The squared distances from each of two sets of 2D points to the other."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function, applied

__all__ = ["ChamferDistanceFunction", "chamfer_distance"]


@applied
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each 2D point's squared distance to the nearest point of the other set, and its index.

    Of equally near points, the lower index wins. Both sets get gradients through the distances.

    Args:
        xyz1: `[batch, n, 2]`, each `(x, y)` in spite of the name.
        xyz2: `[batch, m, 2]`.

    Returns:
        Four tensors. The squared distances from `xyz1`, `[batch, n]`, and from `xyz2`,
        `[batch, m]`, come first. Then come the int32 indices of the nearest points, into `xyz2` as
        `[batch, n]` and into `xyz1` as `[batch, m]`.
    """
    return point_search.chamfer_distance(xyz1, xyz2)


class ChamferDistanceFunction(Function):
    """The autograd function whose `apply` is `chamfer_distance`."""

    apply = staticmethod(chamfer_distance)
