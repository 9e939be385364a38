"""Points to voxels, through one stable sort. The one wait is for the number of voxels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.geometry import VoxelGrid
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_read

_AXES = 3
_BLOCK = 256
_LIMITS = f"{_AXES} axes"


def _declines(points: Tensor, grid: VoxelGrid, *_: object) -> Iterator[str]:
    yield from cannot_read(points)
    if len(grid.cells) > _AXES:
        yield f"the grid has more than {_AXES} axes"
    if math.prod(grid.cells) >= 2**63:
        yield "the grid has 2^63 cells or more"


@backend.kernel("voxel_cells", declines=_declines, limits=_LIMITS)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    return _voxel_cells(points, grid.origin, grid.cell_size, grid.cells)


@backend.kernel("voxelize", declines=_declines, limits=_LIMITS)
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
    unused, block = [1] * (_AXES - len(cells)), tile_rows(_BLOCK)
    grid = *origin, *unused, *cell_size, *unused, *cells, *unused
    args = points, found, *points.shape, *grid, len(cells), found.dim() == 1, block
    launch("voxels.voxelize.locate", cdiv(points.shape[0], block), *args)


def _new_cells(points: Tensor, origin: Sequence[float], *_: object) -> Tensor:
    return points.new_empty(points.shape[0], len(origin), dtype=torch.int32)


@library_op("triton_voxel_cells", fake=_new_cells)
def _voxel_cells(
    points: Tensor, origin: Sequence[float], cell_size: Sequence[float], cells: Sequence[int]
) -> Tensor:
    found = _new_cells(points, origin)
    _locate(points.contiguous(), found, origin, cell_size, cells)
    return found


def _new_voxels(
    points: Tensor, count: int, max_points: int, axes: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        points.new_zeros(count, max_points, points.shape[1]),
        points.new_empty(count, axes, dtype=torch.int32),
        points.new_empty(count, dtype=torch.int32),
        points.new_empty(points.shape[0], dtype=torch.int64),
    )


def _fake_voxels(
    points: Tensor, origin: Sequence[float], size: object, cells: object, most: int, max_points: int
) -> tuple[Tensor, ...]:
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return _new_voxels(points, count, max_points, len(origin))


@library_op("triton_voxelize", fake=_fake_voxels)
def _voxelize(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
    max_voxels: int,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    points, (size, columns), block = points.contiguous(), points.shape, tile_rows(_BLOCK)
    if size == 0:
        return _new_voxels(points, 0, max_points, len(cells))
    # Narrow keys sort in half the passes.
    keys = points.new_empty(size, dtype=torch.int32 if math.prod(cells) < 2**31 else torch.int64)
    _locate(points, keys, origin, cell_size, cells)
    keys, rows = keys.sort(stable=True)
    is_first, programs = points.new_empty(size, dtype=torch.int32), cdiv(size, block)
    launch("voxels.voxelize.mark_first_points", programs, keys, rows, is_first, size, block)
    voxels_so_far = is_first.cumsum(0, dtype=torch.int32)
    count = min(int(voxels_so_far[-1]), max_voxels)

    results = _new_voxels(points, count, max_points, len(cells))
    x_cells, y_cells, *_ = *cells, 1
    sizes = size, size.bit_length(), columns, count, max_points, x_cells, y_cells
    tensors = points, keys, rows, voxels_so_far, *results
    launch("voxels.voxelize.fill", programs, *tensors, *sizes, len(cells), block)
    return results
