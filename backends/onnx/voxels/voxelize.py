"""Groups points by cell, by a stable sort."""

import math

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.geometry import VoxelGrid
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    constant,
    full,
    given,
    op,
    run,
    run_all,
    stack,
    where,
)
from compat.backends.onnx._rows import reduced_into, running_totals, sorted_into_runs


def _cells(points: Value, grid: VoxelGrid) -> Value:
    """Return each point's cell (z, y, x), or all -1 outside the grid."""
    origin, size = (constant(each, torch.float32) for each in (grid.origin, grid.cell_size))
    scaled = op("Floor", (points[:, : len(grid.cells)] - origin) / size)
    cells = where((scaled >= 0) & (scaled <= 2**31), scaled, -1.0).long()
    is_inside = ((cells >= 0) & (cells < constant(grid.cells))).all(1)
    return where(is_inside[:, None], cells[:, ::-1], -1)


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    return run(_cells(given(points), grid), (points.shape[0], len(grid.cells)), torch.int32)


@backend.kernel(
    "voxelize",
    limits=[Limit("a grid of under 2⁶³ cells", lambda grid: math.prod(grid.cells) < 2**63)],
)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, ...]:
    cloud = given(points)
    inside = (_cells(cloud, grid)[:, 0] >= 0).nonzero()
    cells = _cells(cloud, grid).take(inside)
    keys = cells[:, 0]
    for column, size in enumerate(grid.cells[-2::-1], 1):
        keys = keys * size + cells[:, column]
    by_voxel, runs, slots = sorted_into_runs(keys)
    # The voxels are numbered in the order of their first points.
    leaders = by_voxel.take(slots.eq(0).nonzero())
    leads = op("ScatterElements", full(0, keys.size(0)), leaders, full(1, leaders.size(0)))
    owners = (running_totals(leads) - 1).take(leaders).take(runs)
    firsts = (leads > 0).nonzero()[:max_voxels]
    count = firsts.size(0)

    stored = ((owners < count) & (slots < max_points)).nonzero()
    places = stack([owners.take(stored), slots.take(stored)], 1)
    members = cloud.take(inside.take(by_voxel.take(stored)))
    voxels = op("ScatterND", full(0.0, count, max_points, cloud.size(1)), places, members)
    sizes = reduced_into(full(0, count), owners.take(stored), full(1, stored.size(0)), "add")
    kept_owners = where(owners < count, owners, -1)
    of_points = op("ScatterElements", full(-1, cloud.size(0)), inside.take(by_voxel), kept_owners)
    return run_all(
        Result(voxels, ("voxels", max_points, points.shape[1]), points.dtype),
        Result(cells.take(firsts), ("voxels", len(grid.cells)), torch.int32),
        Result(sizes, ["voxels"], torch.int32),
        Result(of_points, points.shape[:1]),
        feed_layers=True,
    )
