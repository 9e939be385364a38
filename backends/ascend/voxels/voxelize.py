"""Each point's cell, and hard voxels. One call of the vendor's does both."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._shared.voxels.corrections import voxelized_by
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.geometry import VoxelGrid

_PACKED = 2048, 2048, 256  # The vendor packs a hard voxel's cell into these, unchecked.
_POINTS = 1000
_VOXEL_VALUES = 40_000  # A core holds one voxel, with its rows padded to multiples of 8.


def _unfit_grid(grid: VoxelGrid, most: tuple[int, ...]) -> Iterator[str]:
    if len(grid.cells) != 3 or any(a > b for a, b in zip(grid.cells, most, strict=True)):
        yield f"the grid must have three axes, of up to {most} cells"


def _cells_declines(points: Tensor, grid: VoxelGrid) -> Iterator[str]:
    yield from unfit_for("voxelization", points)
    yield from _unfit_grid(grid, (2**24,) * 3)


@backend.kernel(
    "voxel_cells",
    declines=_cells_declines,
    needs=mx_driving,
    limits="3 axes of up to 2^24 cells; no empty tensor",
)
@on_its_device
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    axes = zip(grid.origin, grid.cell_size, grid.cells, strict=True)
    bounds = [*grid.origin, *(low + size * count for low, size, count in axes)]
    xyz = points[:, :3].float().nan_to_num(-torch.inf).contiguous()
    cells: Tensor = mx_driving[""].voxelization(xyz, list(grid.cell_size), bounds, -1, -1)
    return cells.contiguous()


def _hard_declines(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> Iterator[str]:
    yield from unfit_for("voxelization", points, on_950=True)
    yield from _unfit_grid(grid, _PACKED)
    if max_points > _POINTS:
        yield f"a voxel may hold over {_POINTS} points"
    elif (max_points + 2) * (points.shape[1] + 3 + 8) > _VOXEL_VALUES:
        yield "one voxel's values may not fit a core's memory"
    room = min(max_voxels, len(points)) * max_points
    if len(points) > 2**24 or max(room, len(points)) * (points.shape[1] + 3) >= 2**31:
        yield "there are over 2^24 points, or too many values for 32-bit offsets"


@backend.kernel(
    "voxelize",
    declines=_hard_declines,
    needs=mx_driving,
    limits=f"up to 2048 x 2048 x 256 cells, 2^24 points, and {_POINTS} points or about "
    f"{_VOXEL_VALUES:,} values in a voxel; no empty tensor",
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
