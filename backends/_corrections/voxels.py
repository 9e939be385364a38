from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends.geometry import VoxelGrid


def _cells_inside(points: Tensor, grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """The rows of the points in a grid of three axes, and their cells (x, y, z) as floats."""
    origin, size, counts = points.new_tensor([grid.origin, grid.cell_size, grid.cells])
    cells = ((points[:, :3] - origin) / size).floor()
    (rows,) = ((cells >= 0) & (cells < counts)).all(1).nonzero(as_tuple=True)
    return rows, cells[rows]


def voxelized_by(
    group: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
    points: Tensor,
    grid: VoxelGrid,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`group` gives voxels, cells and counts on a grid of unit cells that starts at 0.

    It gets each point behind the middle of its cell, so its rounding and a NaN cannot matter.
    """
    wide = points.float()
    rows, wanted = _cells_inside(wide, grid)
    point_voxels = rows.new_full((len(points),), -1)
    if len(rows) == 0:
        return (
            points.new_zeros(0, max_points, wide.shape[1]),
            wanted.int(),
            rows.int(),
            point_voxels,
        )
    voxels, cells, counts = group(torch.cat([wanted + 0.5, wide[rows]], 1))
    keys, sought = (
        (z * grid.cells[1] + y) * grid.cells[0] + x
        for z, y, x in (cells.unbind(1), wanted.int().flip(1).unbind(1))
    )
    keys, order = keys.sort()
    places = torch.searchsorted(keys, sought).clamp(max=len(keys) - 1)
    point_voxels[rows] = torch.where(keys[places] == sought, order[places], -1)
    return voxels[..., 3:].contiguous().to(points.dtype), cells, counts, point_voxels
