"""The features of chosen points."""

from torch import Tensor

from compat._ops.points import gather as point_gather
from compat.mmcv.ops._function import Function

__all__ = ["GatherPoints", "gather_points"]


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    return point_gather.gather_points(features, indices)


class GatherPoints(Function):
    apply = staticmethod(gather_points)
