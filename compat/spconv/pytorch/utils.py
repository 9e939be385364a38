"""From points to voxels, and back."""

import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops import sparse
from compat._ops.voxels.voxelize import make_voxel_grid, voxelize

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]

_CPU = torch.device("cpu:0")


class PointToVoxel:
    """Groups points by voxel, in order of first appearance. It keeps nothing between calls."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device = _CPU,
    ) -> None:
        self._grid = grid = make_voxel_grid(vsize_xyz, coors_range_xyz)
        self.ndim = axes = len(grid.cells)
        self.device = device
        self.num_point_features = operator.index(num_point_features)
        self.max_num_voxels = operator.index(max_num_voxels)
        self.max_num_points_per_voxel = operator.index(max_num_points_per_voxel)
        # These four are in z, y, x order.
        self.vsize = list(grid.cell_size[::-1])
        self.grid_size = list(grid.cells[::-1])
        self.grid_stride = [math.prod(self.grid_size[axis + 1 :]) for axis in range(axes)]
        bounds = [float(bound) for bound in coors_range_xyz]
        self.coors_range = bounds[:axes][::-1] + bounds[axes:][::-1]

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The voxels, their sites (z, y, x) and their counts.

        Voxels are padded with zeros whatever `clear_voxels` is, or with their mean.
        """
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same three, and each point's voxel row, or -1."""
        points = sparse.placed_points(pc, self.num_point_features, self.device)
        voxels, sites, counts, point_voxels = voxelize(
            points, self._grid, self.max_num_voxels, self.max_num_points_per_voxel
        )
        voxels = voxels.float()
        if empty_mean:
            voxels = sparse.pad_with_mean(voxels, counts)
        return voxels, sites, counts, point_voxels


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's row of the voxel features, or `invalid_value` if it has no voxel."""
    return sparse.gather_by_voxel(seg_res_features, pc_voxel_id, invalid_value)
