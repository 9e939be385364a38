"""Tools that group points into voxels, and carry voxel features back to the points."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._ops import sparse
from compat._ops.voxels.voxelize import make_voxel_grid, voxelize

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]

_CPU = torch.device("cpu:0")
_SPCONV_BUFFERS = {"hashdata", "indices", "num_per_voxel", "point_indice_data", "voxels"}


class PointToVoxel:
    """A voxel generator that groups one cloud's points by the grid cell that holds them.

    It keeps nothing between calls. The grid has as many axes as `vsize_xyz` has values.

    Args:
        vsize_xyz: A voxel's size along each axis, in (x, y, z) order and the points' units.
        coors_range_xyz: The grid's bounds in the same order, first the minima and then the maxima.
            An axis has its range over its voxel size in cells, rounded to the nearest.
        num_point_features: The columns of each point, its coordinates included.
        max_num_voxels: The most voxels to return. Those that appear later are dropped.
        max_num_points_per_voxel: The most points to keep in a voxel. Later ones are dropped.
        device: The device to which points are moved, and on which the results lie.

    Attributes:
        grid_size: The cells along each axis in (z, y, x) order, which suits `spatial_shape`.
        vsize: A voxel's size, in (z, y, x) order.
        coors_range: The minima and then the maxima, each in (z, y, x) order.
        grid_stride: How far a step along each axis moves in the flattened grid.
    """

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update((name, state[name]) for name in state.keys() - _SPCONV_BUFFERS)
        if "_grid" not in state:  # spconv pickled it.
            low, high = self.coors_range[: self.ndim], self.coors_range[self.ndim :]
            self._grid = make_voxel_grid(self.vsize[::-1], low[::-1] + high[::-1])

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Group points by voxel, with the voxels in order of first appearance.

        No gradient flows.

        Args:
            pc: The points, `[points, num_point_features]`, whose first columns are (x, y, z). Those
                outside the range are dropped.
            clear_voxels: Accepted and ignored.
            empty_mean: Whether to pad each voxel with the mean of its points, instead of zeros.

        Returns:
            voxels: The points kept, as float32
                `[voxels, max_num_points_per_voxel, num_point_features]`.
            sites: Each voxel's cell, as int32 `[voxels, axes]` in (z, y, x) order. There is no
                column for the sample.
            counts: The number of points kept in each voxel, as int32 `[voxels]`.
        """
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Group points by voxel as a call does, and also say which voxel holds each point.

        Args:
            pc: The points, `[points, num_point_features]`, whose first columns are (x, y, z).
            clear_voxels: Accepted and ignored.
            empty_mean: Whether to pad each voxel with the mean of its points, instead of zeros.

        Returns:
            voxels: The points kept, as from a call.
            sites: Each voxel's cell, as from a call.
            counts: The number of points kept in each voxel, as from a call.
            pc_voxel_id: Each point's row of `voxels`, as int64 `[points]`. It is -1 for a point
                outside the range or in a dropped voxel. A point that a full voxel left out still
                has that voxel's row.
        """
        return self._generate(pc, self.device, empty_mean)

    def _generate(
        self, pc: Tensor, device: torch.device, empty_mean: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        points = sparse.placed_points(pc, self.num_point_features, device)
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
    """Return for each point the features of the voxel that holds it.

    Args:
        seg_res_features: A row for each voxel, `[voxels, ...]`. It gets gradients.
        pc_voxel_id: Each point's voxel row or -1, as integers `[points]`, such as
            `PointToVoxel.generate_voxel_with_id` gives.
        invalid_value: The value that fills the row of a point without a voxel.

    Returns:
        The points' features, `[points, ...]`.

    Raises:
        ValueError: If an id is under -1, or past the last voxel.
    """
    return sparse.gather_by_voxel(seg_res_features, pc_voxel_id, invalid_value)
