import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.geometry import VoxelGrid
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    packed,
    unfit,
)

_MOST_CELLS = 2**28  # On a CPU, mmcv holds a number for each.
_GRID_LIMITS = f"{LIMITS}; 3 axes, 2^28 cells"


def _size_and_range(grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """mmcv reads both on the host."""
    size, low, cells = torch.tensor(
        [grid.cell_size, grid.origin, grid.cells], dtype=torch.float32, device="cpu"
    )
    return size, torch.cat([low, low + cells * size])


def _unfit_grid(points: Tensor, grid: VoxelGrid, made: int = 0) -> Iterator[str]:
    yield from unfit(points, made=made, on_cpu=True)
    if len(grid.cells) != 3 or math.prod(grid.cells) > _MOST_CELLS:
        yield "mmcv takes three axes and up to 2^28 cells"
    elif any(
        abs(low) / size + cells > 2**20
        for low, size, cells in zip(grid.origin, grid.cell_size, grid.cells, strict=True)
    ):
        yield "mmcv could not count these cells from a float32 range"


def _without_nan(points: Tensor) -> Tensor:
    """A GPU would put a NaN in cell 0."""
    points = points.float()
    return packed(torch.cat([points[:, :3].nan_to_num(-torch.inf), points[:, 3:]], 1))


@backend.kernel(
    "voxel_cells", declines=_unfit_grid, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_GRID_LIMITS
)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    cells = points.new_zeros(len(points), 3, dtype=torch.int32)
    extension().dynamic_voxelize_forward(
        _without_nan(points[:, :3]), *_size_and_range(grid), cells, NDim=3
    )
    # On a GPU only the first column is sure to mark a point outside.
    return torch.where(cells[:, :1] < 0, -1, cells)


def _hard_declines(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> Iterator[str]:
    return _unfit_grid(points, grid, min(max_voxels, len(points)) * max_points * points.shape[1])


@backend.kernel(
    "voxelize", declines=_hard_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_GRID_LIMITS
)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    room = min(max_voxels, len(points))
    voxels = points.new_zeros(room, max_points, points.shape[1], dtype=torch.float32)
    cells = points.new_zeros(room, 3, dtype=torch.int32)
    counts, filled = cells.new_zeros(room), torch.zeros((), dtype=torch.int64, device="cpu")
    extension().hard_voxelize_forward(
        _without_nan(points),
        *_size_and_range(grid),
        voxels,
        cells,
        counts,
        filled,
        max_points=max_points,
        max_voxels=room,
        NDim=3,
        deterministic=True,
    )
    voxels, cells, counts = (tensor[: int(filled)] for tensor in (voxels, cells, counts))
    return voxels.to(points.dtype), cells, counts, _rows_in(cells, voxel_cells(points, grid), grid)


def _rows_in(cells: Tensor, wanted: Tensor, grid: VoxelGrid) -> Tensor:
    """The row of `cells` that equals each wanted one, or -1."""
    if len(cells) == 0:
        return wanted.new_full((len(wanted),), -1, dtype=torch.int64)
    keys, sought = (
        (z * grid.cells[1] + y) * grid.cells[0] + x
        for z, y, x in (cells.unbind(1), wanted.unbind(1))
    )
    keys, rows = keys.sort()
    places = torch.searchsorted(keys, sought).clamp(max=len(keys) - 1)
    return torch.where(keys[places] == sought, rows[places], -1)
