"""The search for the k nearest points to each centre."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function, applied

__all__ = ["KNN", "knn"]


@applied
def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """Return the indices of the `k` nearest points to each centre, nearest first.

    Of equally near points, the lower index comes first. A distance that is NaN counts as infinite.

    Args:
        k: The number of neighbours. If there are fewer points, the rest are index 0.
        xyz: The points, `[batch, points, 3]`.
        center_xyz: The centres, `[batch, centres, 3]`, or `None` for the points themselves.
        transposed: Whether the inputs are `[batch, 3, points]` and `[batch, 3, centres]` instead.

    Returns:
        `[batch, k, centres]` in int32.
    """
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        check_shape("xyz", xyz, "batch", 3, "points")
        check_shape("center_xyz", centres, "batch", 3, "centres")
        xyz, centres = xyz.transpose(1, 2), centres.transpose(1, 2)
    return point_search.knn(xyz, centres, k)


class KNN(Function):
    """The autograd function whose `apply` is `knn`."""

    apply = staticmethod(knn)
