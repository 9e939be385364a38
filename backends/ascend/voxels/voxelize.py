"""Each point's cell, and hard voxels. One call of the vendor's does both.

For hard voxels it multiplies by the reciprocal of their size, which can move a point that lies on
an edge. So it is given cells that we have found.
"""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends._shared.voxels.corrections import values_to_group, voxelized_by
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.geometry import VoxelGrid

_PACKED_CELLS = 2048, 2048, 256  # The vendor packs a hard voxel's cell into these, unchecked.
_MOST_POINTS = 1000
_VOXEL_VALUES = 40_000  # A core holds one voxel, with its rows padded to multiples of 8.


def _grid_is_within(grid: VoxelGrid, most: tuple[int, int, int]) -> bool:
    return len(grid.cells) == 3 and all(grid.cells[axis] <= most[axis] for axis in range(3))


@backend.kernel(
    "voxel_cells",
    needs=mx_driving,
    declines=declines_without("voxelization"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit("3 axes of up to 2^24 cells", lambda grid: _grid_is_within(grid, (2**24,) * 3)),
    ],
)
@on_its_device
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    axes = zip(grid.origin, grid.cell_size, grid.cells, strict=True)
    bounds = [*grid.origin, *(low + size * count for low, size, count in axes)]
    xyz = points[:, :3].float().nan_to_num(-torch.inf).contiguous()
    cells: Tensor = mx_driving[""].voxelization(xyz, list(grid.cell_size), bounds, -1, -1)
    return cells.contiguous()


def _voxel_fits_a_core(points: Tensor, max_points: int) -> bool:
    return (max_points + 2) * (points.shape[1] + 3 + 8) <= _VOXEL_VALUES


@backend.kernel(
    "voxelize",
    needs=mx_driving,
    declines=declines_without("voxelization", check_950=False),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(
            "3 axes of up to 2048 x 2048 x 256 cells",
            lambda grid: _grid_is_within(grid, _PACKED_CELLS),
        ),
        Limit(
            f"up to {_MOST_POINTS:,} points in a voxel",
            lambda max_points: max_points <= _MOST_POINTS,
        ),
        Limit(f"up to about {_VOXEL_VALUES:,} values in a voxel", _voxel_fits_a_core),
        Limit("up to 2^24 points", lambda points: len(points) <= 2**24),
        under_2_31("values in a tensor", values_to_group),
    ],
)
@on_its_device
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    def group(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        bounds = [0.0, 0.0, 0.0, *map(float, grid.cells)]
        _, voxels, cells, counts = mx_driving[""].voxelization(
            rows, [1.0] * 3, bounds, max_points, max_voxels, True, "ZYX"
        )
        return voxels, cells.contiguous(), counts

    return voxelized_by(group, points, grid, max_points)
