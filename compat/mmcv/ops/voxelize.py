"""Points to voxels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize
from compat.mmcv.ops._function import Function

__all__ = ["Voxelization", "voxelization"]


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """The voxels, their cells (z, y, x) and their counts; with a limit of -1, each point's cell.

    The result is deterministic whatever `deterministic` says.
    """
    grid = make_voxel_grid(voxel_size, coors_range)
    if max_points == -1 or max_voxels == -1:
        return voxel_cells(points, grid)
    return voxelize(points, grid, max_voxels, max_points)[:3]


class Voxelization(nn.Module):
    """`max_voxels` may be a pair: the limit in training, and in evaluation."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: Sequence[int] | int = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points, self.deterministic = max_num_points, deterministic
        limits = max_voxels if isinstance(max_voxels, Sequence) else (max_voxels, max_voxels)
        if len(limits) != 2:
            raise ValueError(f"max_voxels must be an int or a pair, not {max_voxels}")
        self.max_voxels = tuple(limits)
        self.grid_size = torch.tensor(make_voxel_grid(voxel_size, point_cloud_range).cells)
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        return voxelization(input, self.voxel_size, self.point_cloud_range, *limits)

    def extra_repr(self) -> str:
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"max_num_points={self.max_num_points}, max_voxels={self.max_voxels}, "
            f"deterministic={self.deterministic}"
        )


class _Voxelization(Function):
    apply = staticmethod(voxelization)
