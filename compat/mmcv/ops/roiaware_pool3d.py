"""Points' features, pooled over a grid in each 3D box."""

from collections.abc import Sequence

from torch import Tensor, nn

from compat._ops.points.box_pool import roiaware_pool3d
from compat.mmcv.ops._function import Function

__all__ = ["RoIAwarePool3d", "RoIAwarePool3dFunction"]


class RoIAwarePool3dFunction(Function):
    @staticmethod
    def apply(
        rois: Tensor,
        pts: Tensor,
        pts_feature: Tensor,
        out_size: int | Sequence[int],
        max_pts_per_voxel: int,
        mode: int,
    ) -> Tensor:
        if mode not in (0, 1):
            raise ValueError(f"mode must be 0 for max or 1 for avg, not {mode!r}")
        reduction = "mean" if mode else "max"
        return roiaware_pool3d(rois, pts, pts_feature, out_size, max_pts_per_voxel, reduction)


class RoIAwarePool3d(nn.Module):
    """As in mmcv, a voxel keeps one point fewer than `max_pts_per_voxel`."""

    def __init__(
        self, out_size: int | Sequence[int], max_pts_per_voxel: int = 128, mode: str = "max"
    ) -> None:
        super().__init__()
        if mode not in ("max", "avg"):
            raise ValueError(f"mode must be 'max' or 'avg', not {mode!r}")
        self.out_size, self.max_pts_per_voxel = out_size, max_pts_per_voxel
        self.mode = int(mode == "avg")

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        options = self.out_size, self.max_pts_per_voxel, self.mode
        return RoIAwarePool3dFunction.apply(rois, pts, pts_feature, *options)
