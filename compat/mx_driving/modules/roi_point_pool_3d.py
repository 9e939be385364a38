"""mx_driving's layer that samples the points inside 3D boxes."""

from torch import Tensor, nn

from compat.mx_driving.ops.roipoint_pool3d import roipoint_pool3d

__all__ = ["RoIPointPool3d"]


class RoIPointPool3d(nn.Module):
    """A layer that runs `roipoint_pool3d`, which describes the arguments and the results."""

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each box's points with their features, and flags of the empty boxes."""
        return roipoint_pool3d(self.num_sampled_points, points, point_features, boxes3d)
