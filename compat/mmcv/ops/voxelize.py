"""Voxelisation, which groups points by the cell of a regular grid that holds them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize
from compat.mmcv.ops._function import Function, applied

__all__ = ["Voxelization", "voxelization"]


@applied
def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Group a cloud's points into voxels, or with a limit of -1 return only each point's cell.

    A point's cell is `floor((point - minimum) / voxel_size)`, and points outside the grid are
    dropped. Voxels come in the order of their first points, and each keeps its earliest points. No
    gradient flows.

    Args:
        points: `[points, columns]`, each `(x, y, z)` and then any features.
        voxel_size: A voxel's sides, `(x, y, z)`, in the points' units.
        coors_range: The grid's bounds, `(x min, y min, z min, x max, y max, z max)`. The number of
            cells along each axis is rounded to the nearest whole number.
        max_points: The most points in a voxel, or -1.
        max_voxels: The most voxels, or -1.
        deterministic: Ignored, since the result is always deterministic.

    Returns:
        The voxels, `[voxels, max_points, columns]` padded with zeros, their cells `(z, y, x)`,
        `[voxels, 3]` in int32, and their numbers of points, `[voxels]` in int32. If either limit is
        -1, the result is instead each point's cell `(z, y, x)`, `[points, 3]` in int32, which is
        all -1 for a point outside the grid.
    """
    grid = make_voxel_grid(voxel_size, coors_range)
    if max_points == -1 or max_voxels == -1:
        return voxel_cells(points, grid)
    return voxelize(points, grid, max_voxels, max_points)[:3]


class Voxelization(nn.Module):
    """A layer that groups a cloud's points into voxels, by `voxelization`.

    Its attribute `grid_size` is a tensor of the numbers of cells, `(x, y, z)`.

    Args:
        voxel_size: A voxel's sides, `(x, y, z)`, in the points' units.
        point_cloud_range: The grid's bounds, `(x min, y min, z min, x max, y max, z max)`.
        max_num_points: The most points in a voxel, or -1 to return only each point's cell.
        max_voxels: The most voxels, or a pair of such limits for training and for evaluation. -1
            also returns only each point's cell.
        deterministic: Ignored, since the result is always deterministic.
    """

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
        """Return a cloud's voxels, cells and counts, or each point's cell, as `voxelization` does.

        Args:
            input: `[points, columns]`, each `(x, y, z)` and then any features.
        """
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        return voxelization(
            input, self.voxel_size, self.point_cloud_range, *limits, self.deterministic
        )

    def extra_repr(self) -> str:
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"max_num_points={self.max_num_points}, max_voxels={self.max_voxels}, "
            f"deterministic={self.deterministic}"
        )


class _Voxelization(Function):
    """The autograd function whose `apply` is `voxelization`."""

    apply = staticmethod(voxelization)
