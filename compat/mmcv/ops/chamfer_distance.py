"""Squared distances between two sets of 2D points."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function

__all__ = ["ChamferDistanceFunction", "chamfer_distance"]


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return point_search.chamfer_distance(xyz1, xyz2)


class ChamferDistanceFunction(Function):
    apply = staticmethod(chamfer_distance)
