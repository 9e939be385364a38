"""The pooling of points' features in the voxels of 3D boxes, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.points import box_pool
from compat._shared.function import Function

__all__ = ["RoIAwarePool3dFunction", "roiaware_pool3d"]


def roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: int | Sequence[int],
    max_pts_per_voxel: int,
    mode: int,
) -> Tensor:
    """Return the largest (`mode` 0) or mean (1) features, as `[boxes, x, y, z, channels]`.

    `rois` is `[boxes, 7]` with z at the bottom, `pts` is `[points, 3]`, and `pts_feature` is
    `[points, channels]`. A voxel keeps its first `max_pts_per_voxel - 1` points.
    """
    check_choice("mode", mode, (0, 1))
    reduction = ("max", "mean")[mode]
    return box_pool.roiaware_pool3d(rois, pts, pts_feature, out_size, max_pts_per_voxel, reduction)


class RoIAwarePool3dFunction(Function):
    """The class form of `roiaware_pool3d`, which is called through `apply`."""

    apply = staticmethod(roiaware_pool3d)
