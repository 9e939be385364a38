"""Gets exact hard voxels from a vendor's kernel, by finding each point's cell for it."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends._shared.sparse.site_runs import first_at_site
from compat.backends.geometry import VoxelGrid


def _cells_inside(points: Tensor, grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """Return the rows of the points inside a grid, and their cells (x, y, z) as floats."""
    # To upload these numbers would wait for the device.
    numbers = [*grid.origin, *grid.cell_size, *grid.cells]
    origin, size, counts = torch.stack([points.new_full((), n) for n in numbers]).view(3, 3)
    cells = ((points[:, :3] - origin) / size).floor()
    (rows,) = ((cells >= 0) & (cells < counts)).all(1).nonzero(as_tuple=True)
    return rows, cells.index_select(0, rows)


def values_to_group(points: Tensor, max_voxels: int, max_points: int) -> int:
    """Return the size of the largest tensor that the `group` of `voxelized_by` takes or makes."""
    rows = max(min(max_voxels, len(points)) * max_points, len(points))
    return rows * (points.shape[1] + 3)


def voxelized_by(
    group: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
    points: Tensor,
    grid: VoxelGrid,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the voxels, their cells, their counts and each point's voxel, by a vendor's `group`.

    `group` gives voxels, cells and counts on a grid of unit cells that starts at 0. It gets each
    point behind the middle of its cell, so its rounding and a NaN cannot matter.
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
    voxels, cells, counts = group(torch.cat([wanted + 0.5, wide.index_select(0, rows)], 1))
    # With the voxels' cells listed before the points', a point's voxel is the first at its cell.
    listed = torch.cat([cells, wanted.int().flip(1)])
    firsts = first_at_site(listed, reversed(grid.cells))[len(cells) :]
    point_voxels.index_copy_(0, rows, torch.where(firsts < len(cells), firsts, -1))
    return voxels[..., 3:].contiguous().to(points.dtype), cells, counts, point_voxels
