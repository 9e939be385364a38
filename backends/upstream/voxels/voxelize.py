import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from compat.backends._shared.voxels.corrections import voxelized_by
from compat.backends.geometry import VoxelGrid
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, UP_TO_FLOAT32, packed, unfit
from compat.backends.upstream._mmcv_launch import extension, on_a_gpu

_MOST_CELLS = 2**28  # On a CPU, mmcv holds a number for each.
_GRID_LIMITS = f"{LIMITS}; 3 axes, 2^28 cells"


@lru_cache(maxsize=16)
def _size_and_range(grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """mmcv reads both on the host."""
    size, low, cells = torch.tensor(
        [grid.cell_size, grid.origin, grid.cells], dtype=torch.float32, device="cpu"
    )
    return size, torch.cat([low, low + cells * size])


def _unfit_grid(points: Tensor, grid: VoxelGrid, made: int = 0, on_npu: str = "") -> Iterator[str]:
    yield from unfit(points, made=made, on_cpu=True, on_npu=on_npu)
    if len(grid.cells) != 3 or math.prod(grid.cells) > _MOST_CELLS:
        yield "mmcv takes three axes and up to 2^28 cells"
    elif any(
        abs(low) / size + cells > 2**20
        for low, size, cells in zip(grid.origin, grid.cell_size, grid.cells, strict=True)
    ):
        yield "mmcv could not count these cells from a float32 range"


@backend.kernel(
    "voxel_cells", declines=_unfit_grid, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_GRID_LIMITS
)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    # On a GPU mmcv marks only some columns of a point outside, and puts a NaN in cell 0.
    cells = points.new_full((len(points), 3), -1, dtype=torch.int32)
    xyz = packed(points[:, :3].float().nan_to_num(-torch.inf))
    extension.dynamic_voxelize_forward(xyz, *_size_and_range(grid), cells, NDim=3)
    return cells


def _hard_gives_way(points: Tensor, *_: object) -> Iterator[str]:
    if on_a_gpu(points):
        yield "mmcv's ordered voxels take quadratic time on a GPU, so a sort is quicker"


def _hard_declines(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> Iterator[str]:
    rows = max(min(max_voxels, len(points)) * max_points, len(points))
    yield from _unfit_grid(points, grid, rows * (points.shape[1] + 3), "hard_voxelize_forward_npu")


@backend.kernel(
    "voxelize",
    declines=_hard_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{_GRID_LIMITS}; on a GPU, only when forced",
    gives_way=_hard_gives_way,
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
        extension.hard_voxelize_forward(rows, *unit, voxels, cells, counts, filled, **options)
        return voxels[: int(filled)], cells[: int(filled)], counts[: int(filled)]

    return voxelized_by(group, points, grid, max_points)
