"""mx_driving's layer that sorts points into voxels."""

from collections.abc import Sequence

from torch import Tensor, nn

from compat._ops._checks.settings import int_pair
from compat.mx_driving.ops.voxelization import voxelization

__all__ = ["Voxelization"]


class Voxelization(nn.Module):
    """A layer that runs `voxelization`, which describes the arguments and the results.

    `max_voxels` may be a pair, for training and for evaluation.
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
        layout: str = "XYZ",
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels = int_pair("max_voxels", max_voxels, -1)
        self.deterministic = deterministic
        self.layout = layout

    def forward(self, points: Tensor) -> Tensor | tuple[int, Tensor, Tensor, Tensor]:
        """Return the voxels of `points`, `[points, columns]`, or each point's cell."""
        grid = self.voxel_size, self.point_cloud_range
        most = self.max_voxels[not self.training]
        return voxelization(points, *grid, self.max_num_points, most, layout=self.layout)
