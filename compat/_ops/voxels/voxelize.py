"""Groups points by the cell that holds them."""

import math
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import fixed_numbers, is_known, outside_the_graph
from compat._base.custom_ops import fresh, library_op
from compat._base.exporting import builds_a_graph, untraced
from compat._base.found_rows import found_rows
from compat._ops._checks.limits import MAX_COUNT, MAX_GROUP, check_values
from compat._ops._checks.tensors import check_floating
from compat._ops.voxels._close_calls import move_off_cell_edges
from compat.backends._shared.voxels.voxelize import new_cells, new_voxels
from compat.backends.geometry import VoxelGrid
from compat.dispatch import Draw, Form, Op

__all__ = ["VoxelGrid", "make_voxel_grid", "voxel_cells", "voxelize"]


def make_voxel_grid(cell_size: Sequence[float], bounds: Sequence[float]) -> VoxelGrid:
    """Return the grid of cells of `cell_size` over `bounds`: the minima, and then the maxima.

    Each axis's number of cells is computed in float32, and rounded to nearest with halves up.
    """
    settings = fixed_numbers("the voxel size", cell_size), fixed_numbers("the range", bounds)
    return VoxelGrid(*_grid_fields(*settings))


@outside_the_graph
def _grid_fields(
    cell_size: Sequence[float], bounds: Sequence[float]
) -> tuple[tuple[float, ...], tuple[float, ...], tuple[int, ...]]:
    axes = len(cell_size)
    if axes == 0 or len(bounds) != 2 * axes:
        raise ValueError(
            f"the range needs a minimum and a maximum for each of the voxel size's {axes} axes, "
            f"but has {len(bounds)} values"
        )
    size, low, high = _in_float32(cell_size), _in_float32(bounds[:axes]), _in_float32(bounds[axes:])
    if not all(0 < value < math.inf for value in size):
        raise ValueError(f"the voxel size must be positive and finite, not {list(cell_size)}")
    spans = _in_float32(end - start for start, end in zip(low, high, strict=True))
    ratios = _in_float32(span / step for span, step in zip(spans, size, strict=True))
    cells = [(ratio + 0.5) // 1 if math.isfinite(ratio) else ratio for ratio in ratios]
    if not all(1 <= count <= MAX_COUNT for count in cells):
        raise ValueError(
            f"the range {list(bounds)} holds {cells} voxels of size {list(cell_size)}; "
            f"each axis needs from 1 to {MAX_COUNT}"
        )
    return low, size, tuple(map(int, cells))


def _in_float32(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(array("f", map(float, values)))


def _sample(
    rows: int, grid: VoxelGrid, max_voxels: int, max_points: int, draw: Draw, wild: bool = True
) -> tuple[Any, ...]:
    points = draw.raw_normal(5, rows).t() * 2
    if wild:
        points[::17, 0], points[5::29, 1], points[7::31, 0] = math.nan, math.inf, -1e30
    # The dtype decides a cell on an edge, so the reference gets the same one.
    return points.to(draw.device, draw.dtype), grid, max_voxels, max_points


_CUBE = make_voxel_grid([0.9, 1.1, 2], [-3, -4, -3, 4, 3, 3])
_SAMPLES = {
    "finite": partial(_sample, 200, _CUBE, 60, 3, wild=False),
    "roomy": partial(_sample, 400, _CUBE, 1000, 30),
    "capped": partial(_sample, 400, _CUBE, 37, 2),
    "plane": partial(_sample, 150, make_voxel_grid([0.1, 0.3], [-2, -2, 2, 2]), 1000, 3),
    "fine": partial(_sample, 150, make_voxel_grid([1e-4] * 3, [-5] * 3 + [5] * 3), 1000, 1),
    "empty": partial(_sample, 0, _CUBE, 10, 4),
}
_voxelize = Op[tuple[Tensor, Tensor, Tensor, Tensor]](
    "voxelize",
    Form("points[points Columns]", positions="points", settle=move_off_cell_edges),
)


@_voxelize.define(_SAMPLES)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the voxels, their cells, their counts, and each point's voxel.

    A point's cell is `floor((point - origin) / cell_size)` in float32, or in float64 for float64
    points. No gradient flows.

    Args:
        points: `[points, columns]`, with the grid's axes (x, y, z) first. Those outside are
            dropped.
        grid: The cells.
        max_voxels: Voxels come in order of first appearance, and only so many are kept.
        max_points: Each voxel keeps only its first so many points.

    Returns:
        The voxels `[voxels, max_points, columns]` in the points' dtype, padded with zeros. Their
        cells (z, y, x), as int32 `[voxels, axes]`, and their counts, as int32 `[voxels]`. Each
        point's voxel, as int64 `[points]`, which is -1 if its cell has none.
    """
    check_floating("points", points)
    if points.dim() != 2 or points.shape[1] < len(grid.cells):
        raise ValueError(
            f"points must have shape [rows, {len(grid.cells)} or more], not {list(points.shape)}"
        )
    in_a_graph = builds_a_graph()
    if not in_a_graph and is_known(points.shape[0] > MAX_COUNT):
        raise ValueError(f"points has {points.shape[0]} rows, and the limit is {MAX_COUNT}")
    counts = ("voxels", max_voxels, MAX_COUNT), ("points in a voxel", max_points, MAX_GROUP)
    for name, count, limit in counts:
        if not 1 <= count <= limit:
            raise ValueError(f"the most {name} must be from 1 to {limit}, not {count}")
    if in_a_graph:
        return _voxelize_in_a_graph(points.detach(), *_fields(grid), max_voxels, max_points)
    return _dispatch_voxelize(points, grid, max_voxels, max_points)


def _dispatch_voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    with untraced():
        voxels = torch.sym_min(points.shape[0], min(max_voxels, math.prod(grid.cells)))
        check_values("the voxels", voxels, max_points, points.shape[1])
    return _voxelize.dispatch(points.detach(), grid, max_voxels, max_points)


def _fields(grid: VoxelGrid) -> tuple[list[float], list[float], list[int]]:
    return list(grid.origin), list(grid.cell_size), list(grid.cells)


def _fake_voxels(
    points: Tensor, cells: Sequence[int], max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return new_voxels(points, found_rows(points.shape[0]), max_points, len(cells))


@library_op("points_to_voxels", fake=_fake_voxels)
def _voxelize_in_a_graph(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
    max_voxels: int,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Go through dispatch as a compiled program runs, so that it may reach any kernel."""
    grid = VoxelGrid(tuple(origin), tuple(cell_size), tuple(cells))
    voxels, sites, counts, ids = _dispatch_voxelize(points, grid, max_voxels, max_points)
    return fresh(voxels), fresh(sites), fresh(counts), fresh(ids)


def _cells_sample(rows: int, wild: bool, draw: Draw) -> tuple[Any, ...]:
    points = draw.raw_normal(5, rows).t() * 2
    if wild:
        points[::17, 0], points[5::29, 1], points[7::31, 2] = math.nan, math.inf, -1e30
    # The dtype decides a cell on an edge, so the reference gets the same one.
    return points.to(draw.device, draw.dtype), _CUBE


_voxel_cells = Op[Tensor](
    "voxel_cells",
    Form(
        "points[points Columns] -> [points Axes]",
        cut="points",
        positions="points",
        settle=move_off_cell_edges,
    ),
)


@_voxel_cells.define(
    {
        "finite": partial(_cells_sample, 40, False),
        "cube": partial(_cells_sample, 90, True),
        "empty": partial(_cells_sample, 0, False),
    }
)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    """Return each point's cell as `voxelize` finds it, as int32 `[points, axes]`.

    A cell is (z, y, x), and all -1 outside the grid.
    """
    check_floating("points", points)
    if points.dim() != 2 or points.shape[1] < len(grid.cells):
        raise ValueError(
            f"points must have shape [rows, {len(grid.cells)} or more], not {list(points.shape)}"
        )
    if builds_a_graph():
        return _cells_in_a_graph(points.detach(), *_fields(grid))
    return _voxel_cells.dispatch(points.detach(), grid)


@library_op("points_to_cells", fake=new_cells)
def _cells_in_a_graph(
    points: Tensor, origin: Sequence[float], cell_size: Sequence[float], cells: Sequence[int]
) -> Tensor:
    grid = VoxelGrid(tuple(origin), tuple(cell_size), tuple(cells))
    return fresh(_voxel_cells.dispatch(points, grid))
