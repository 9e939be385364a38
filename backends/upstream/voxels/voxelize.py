"""Each point's cell, and hard voxels, by mmcv."""

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.voxels.corrections import values_to_group, voxelized_by
from compat.backends.geometry import VoxelGrid
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu

_MOST_CELLS = 2**28  # On a CPU, mmcv holds a number for each.


@lru_cache(maxsize=16)
def _size_and_range(grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """Return the cell size and the grid's range as tensors on the host, where mmcv reads them."""
    size, low, cells = torch.tensor(
        [grid.cell_size, grid.origin, grid.cells], dtype=torch.float32, device="cpu"
    )
    return size, torch.cat([low, low + cells * size])


def _is_near_zero(grid: VoxelGrid) -> bool:
    """Tell whether mmcv can count the grid's cells from its range in float32."""
    reaches = [
        abs(grid.origin[axis]) / grid.cell_size[axis] + grid.cells[axis] for axis in range(3)
    ]
    return not any(reach > 2**20 for reach in reaches)


_GRID_LIMITS = (
    Limit("a grid of 3 axes", lambda grid: len(grid.cells) == 3),
    Limit("up to 2^28 cells", lambda grid: math.prod(grid.cells) <= _MOST_CELLS),
    Limit("a grid within 2^20 cells of zero", _is_near_zero),
)


@mmcv_kernel("voxel_cells", on_cpu=True, limits=_GRID_LIMITS, **after_triton())
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    # On a GPU mmcv marks only some columns of a point outside, and puts a NaN in cell 0.
    cells = points.new_full((len(points), 3), -1, dtype=torch.int32)
    xyz = contiguous_float(points[:, :3].float().nan_to_num(-torch.inf))
    mmcv_extension.dynamic_voxelize_forward(xyz, *_size_and_range(grid), cells, NDim=3)
    return cells


def _hard_gives_way(points: Tensor, *_: object) -> Iterator[str]:
    if on_a_gpu(points):
        yield "mmcv's ordered voxels take quadratic time on a GPU, so a sort is quicker"


@mmcv_kernel(
    "voxelize",
    on_cpu=True,
    on_npu="hard_voxelize_forward_npu",
    values_made=values_to_group,
    limits=_GRID_LIMITS,
    gives_way=_hard_gives_way,
    note="on a GPU, only when forced",
)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    def group(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        room = min(max_voxels, len(rows))
        voxels = rows.new_zeros(room, max_points, rows.shape[1])
        cells = rows.new_zeros(room, 3, dtype=torch.int32)
        counts, filled = cells.new_zeros(room), torch.zeros((), dtype=torch.int64, device="cpu")
        unit = _size_and_range(VoxelGrid((0.0,) * 3, (1.0,) * 3, grid.cells))
        options = {"max_points": max_points, "max_voxels": room, "NDim": 3, "deterministic": True}
        mmcv_extension.hard_voxelize_forward(rows, *unit, voxels, cells, counts, filled, **options)
        return voxels[: int(filled)], cells[: int(filled)], counts[: int(filled)]

    return voxelized_by(group, points, grid, max_points)
