"""The sampling of the points inside 3D boxes, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import box_pool
from compat._shared.function import Function

__all__ = ["RoipointPool3dFunction", "roipoint_pool3d"]


def roipoint_pool3d(
    num_sampled_points: int, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each box's first points, repeated if too few, and int32 flags of the empty boxes.

    `points` is `[batch, points, 3]`, `point_features` is `[batch, points, channels]`, and `boxes3d`
    is `[batch, boxes, 7]` with z at the bottom. The results are
    `[batch, boxes, num_sampled_points, 3 + channels]` and `[batch, boxes]`.
    """
    return box_pool.roipoint_pool3d(points, point_features, boxes3d, num_sampled_points)


class RoipointPool3dFunction(Function):
    """The class form of `roipoint_pool3d`, which is called through `apply`."""

    apply = staticmethod(roipoint_pool3d)
