"""RoI point pooling, which takes a fixed number of points from each 3D box."""

from torch import Tensor, nn

from compat._ops.points.box_pool import roipoint_pool3d
from compat.mmcv.ops._function import Function

__all__ = ["RoIPointPool3d", "RoIPointPool3dFunction"]


class RoIPointPool3dFunction(Function):
    """The autograd function whose `apply` takes points from boxes as `RoIPointPool3d` does."""

    @staticmethod
    def apply(
        points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
    ) -> tuple[Tensor, Tensor]:
        """Return each box's points and the flags of empty boxes, as `RoIPointPool3d` does."""
        return roipoint_pool3d(points, point_features, boxes3d, num_sampled_points)


class RoIPointPool3d(nn.Module):
    """A layer that takes a fixed number of points, with their features, from each 3D box.

    Args:
        num_sampled_points: The number of points for each box. A box gives those with the lowest
            indices, and repeats them in order if it has too few.
    """

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the points in each box with their features, and a flag for each empty box.

        The points keep their coordinates in the cloud. They and their features get gradients.

        Args:
            points: `[batch, points, 3]`, each `(x, y, z)`.
            point_features: `[batch, points, channels]`.
            boxes3d: `[batch, boxes, 7]`, each `(x, y, z, dx, dy, dz, yaw)` with `z` at the bottom,
                as for `points_in_boxes_all`.

        Returns:
            The points, `[batch, boxes, num_sampled_points, 3 + channels]`, and the flags,
            `[batch, boxes]` in int32. An empty box has a flag of 1, and zeros for points.
        """
        return RoIPointPool3dFunction.apply(
            points, point_features, boxes3d, self.num_sampled_points
        )
