"""Groups points into voxels, through one stable sort. The one wait is for their number."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends import Limit
from compat.backends._shared.voxels import voxelize as shared
from compat.backends.geometry import VoxelGrid
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run

_AXES = 3
_BLOCK = 256
_LIMITS = (
    Limit(f"at most {_AXES} axes", lambda grid: len(grid.cells) <= _AXES),
    Limit("fewer than 2^63 cells", lambda grid: math.prod(grid.cells) < 2**63),
)


@backend.kernel("voxel_cells", declines=cannot_run, limits=_LIMITS)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    return _voxel_cells(points, grid.origin, grid.cell_size, grid.cells)


@backend.kernel("voxelize", declines=cannot_run, limits=_LIMITS)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _voxelize(points, grid.origin, grid.cell_size, grid.cells, max_voxels, max_points)


def _locate(
    points: Tensor,
    found: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
) -> None:
    """Fill `found` with keys if it has one axis, and with cells if it has two."""
    unused = [1] * (_AXES - len(cells))
    block = tile_rows(_BLOCK)
    grid = *origin, *unused, *cell_size, *unused, *cells, *unused
    args = points, found, *points.shape, *grid, len(cells), found.dim() == 1, block
    launch("voxels.voxelize.locate", cdiv(points.shape[0], block), *args)


@library_op("triton_voxel_cells", fake=shared.new_cells)
def _voxel_cells(
    points: Tensor, origin: Sequence[float], cell_size: Sequence[float], cells: Sequence[int]
) -> Tensor:
    found = shared.new_cells(points, cells)
    _locate(points.contiguous(), found, origin, cell_size, cells)
    return found


@library_op("triton_voxelize", fake=shared.fake_voxels)
def _voxelize(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
    max_voxels: int,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    points = points.contiguous()
    size, columns = points.shape
    block = tile_rows(_BLOCK)
    if size == 0:
        return shared.new_voxels(points, 0, max_points, len(cells))
    # Narrow keys sort in half the passes.
    keys = points.new_empty(size, dtype=torch.int32 if math.prod(cells) < 2**31 else torch.int64)
    _locate(points, keys, origin, cell_size, cells)
    keys, rows = keys.sort(stable=True)
    is_first, programs = points.new_empty(size, dtype=torch.int32), cdiv(size, block)
    launch("voxels.voxelize.mark_first_points", programs, keys, rows, is_first, size, block)
    voxels_so_far = is_first.cumsum(0, dtype=torch.int32)
    count = min(int(voxels_so_far[-1]), max_voxels)

    results = shared.new_voxels(points, count, max_points, len(cells))
    x_cells = cells[0]
    y_cells = cells[1] if len(cells) > 1 else 1
    sizes = size, size.bit_length(), columns, count, max_points, x_cells, y_cells
    tensors = points, keys, rows, voxels_so_far, *results
    launch("voxels.voxelize.fill", programs, *tensors, *sizes, len(cells), block)
    return results
