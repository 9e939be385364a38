"""A fixed number of points from each 3D box."""

from torch import Tensor, nn

from compat._ops.points.box_pool import roipoint_pool3d
from compat.mmcv.ops._function import Function

__all__ = ["RoIPointPool3d", "RoIPointPool3dFunction"]


class RoIPointPool3dFunction(Function):
    @staticmethod
    def apply(
        points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
    ) -> tuple[Tensor, Tensor]:
        return roipoint_pool3d(points, point_features, boxes3d, num_sampled_points)


class RoIPointPool3d(nn.Module):
    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each box's points with their features, and a flag for each box that has none."""
        return roipoint_pool3d(points, point_features, boxes3d, self.num_sampled_points)
