from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.sparse.geometry import MAX_AXES, key_overflows
from compat.backends.geometry import VoxelGrid


def _declines(points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int) -> Iterator[str]:
    if len(grid.cells) > MAX_AXES:
        yield f"the grid has more than {MAX_AXES} axes"
    yield from key_overflows(grid.cells)


@backend.kernel("voxelize", declines=_declines)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _voxelize(points, grid.origin, grid.cell_size, grid.cells, max_voxels, max_points)


def _fake(
    points: Tensor, origin: Sequence[float], size: object, cells: object, most: int, max_points: int
) -> tuple[Tensor, ...]:
    count = torch.library.get_ctx().new_dynamic_size()
    return (
        points.new_empty(count, max_points, points.shape[1]),
        points.new_empty(count, len(origin), dtype=torch.int32),
        points.new_empty(count, dtype=torch.int32),
        points.new_empty(points.shape[0], dtype=torch.int64),
    )


@library_op("voxelize", fake=_fake)
def _voxelize(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
    max_voxels: int,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    positions = widen(points[:, : len(cells)])
    point_voxels, voxels, sites, counts = native().voxelize(
        points.contiguous(), positions, origin, cell_size, cells, max_voxels, max_points
    )
    return voxels, sites, counts, point_voxels


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    return _cells(widen(points[:, : len(grid.cells)]), grid.origin, grid.cell_size, grid.cells)


@library_op(
    "voxel_cells", fake=lambda points, *_: points.new_empty(points.shape, dtype=torch.int32)
)
def _cells(
    positions: Tensor, origin: Sequence[float], cell_size: Sequence[float], cells: Sequence[int]
) -> Tensor:
    return native().voxel_cells(positions, origin, cell_size, cells)
