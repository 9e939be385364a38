"""The k nearest points to each centre."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function

__all__ = ["KNN", "knn"]


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """`[batch, k, centres]`. With `transposed`, coordinates are `[batch, 3, points]`."""
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        check_shape("xyz", xyz, "batch", 3, "points")
        check_shape("center_xyz", centres, "batch", 3, "centres")
        xyz, centres = xyz.transpose(1, 2), centres.transpose(1, 2)
    return point_search.knn(xyz, centres, k)


class KNN(Function):
    apply = staticmethod(knn)
