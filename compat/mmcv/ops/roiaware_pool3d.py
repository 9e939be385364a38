"""RoI-aware pooling, which pools points' features over a grid of voxels in each 3D box."""

from collections.abc import Sequence

from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._ops.points.box_pool import roiaware_pool3d
from compat.mmcv.ops._function import Function

__all__ = ["RoIAwarePool3d", "RoIAwarePool3dFunction"]


class RoIAwarePool3dFunction(Function):
    """The autograd function whose `apply` pools as the layer `RoIAwarePool3d` does."""

    @staticmethod
    def apply(
        rois: Tensor,
        pts: Tensor,
        pts_feature: Tensor,
        out_size: int | Sequence[int],
        max_pts_per_voxel: int,
        mode: int,
    ) -> Tensor:
        """Pool as `RoIAwarePool3d` does, with `mode` 0 for the maximum and 1 for the mean."""
        if mode not in (0, 1):
            raise ValueError(f"mode must be 0 for max or 1 for avg, not {mode!r}")
        reduction = "mean" if mode else "max"
        return roiaware_pool3d(rois, pts, pts_feature, out_size, max_pts_per_voxel, reduction)


class RoIAwarePool3d(nn.Module):
    """A layer that divides each 3D box into voxels, and pools the features of the points in each.

    Args:
        out_size: The number of voxels along the box's own x, y and z axes, or one number for all
            three.
        max_pts_per_voxel: One more than the number of points that a voxel pools, as in mmcv. It
            takes those with the lowest indices.
        mode: `"max"` or `"avg"`.
    """

    def __init__(
        self, out_size: int | Sequence[int], max_pts_per_voxel: int = 128, mode: str = "max"
    ) -> None:
        super().__init__()
        if mode not in ("max", "avg"):
            raise BadValueError(f"mode must be 'max' or 'avg', not {mode!r}")
        self.out_size, self.max_pts_per_voxel = out_size, max_pts_per_voxel
        self.mode = int(mode == "avg")

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        """Pool the features of one cloud's points over the voxels of each box.

        Only `pts_feature` gets a gradient.

        Args:
            rois: `[boxes, 7]`, each `(x, y, z, dx, dy, dz, yaw)` with `z` at the bottom, as for
                `points_in_boxes_all`.
            pts: `[points, 3]`, each `(x, y, z)`.
            pts_feature: `[points, channels]`.

        Returns:
            `[boxes, x voxels, y voxels, z voxels, channels]`, with 0 in an empty voxel.
        """
        options = self.out_size, self.max_pts_per_voxel, self.mode
        return RoIAwarePool3dFunction.apply(rois, pts, pts_feature, *options)
