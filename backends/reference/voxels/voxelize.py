"""Groups points by cell with one sort. `compat._ops.voxels.voxelize` states each op."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends.geometry import VoxelGrid
from compat.backends.reference import backend


@backend.kernel("voxelize")
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the voxels, their cells, their counts, and each point's voxel."""
    cells = voxel_cells(points, grid)
    # The points outside the grid, at -1, share one more cell, which never becomes a voxel.
    keys = site_keys((cells + 1).unbind(1), [count + 1 for count in reversed(grid.cells)])
    first, slot = _places_in_cells(keys)
    opens = (slot == 0) & (cells[:, 0] >= 0)
    voxel = opens.cumsum(0, dtype=torch.int32).index_select(0, first).long() - 1
    has_voxel = opens.index_select(0, first) & (voxel < max_voxels)
    count = min(int(opens.sum()), max_voxels)  # The only wait.

    # What is not stored goes to a spare voxel, so that no size depends on the values.
    stored = has_voxel & (slot < max_points)
    target = torch.where(stored, voxel, count)
    voxels = points.new_zeros(count + 1, max_points, points.shape[1])
    voxels[target, slot.clamp(max=max_points - 1)] = points
    voxel_cell = cells.new_empty(count + 1, cells.shape[1]).index_copy_(0, target, cells)
    counts = cells.new_zeros(count + 1).index_add_(0, target, stored.int())
    return voxels[:count], voxel_cell[:count], counts[:count], torch.where(has_voxel, voxel, -1)


def _places_in_cells(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return for each point the first point with its key, and how many such come before it."""
    keys, by_cell = keys.sort(stable=True)
    places = torch.arange(len(keys), device=keys.device)
    is_new = (keys != keys.roll(1)) | (places == 0)
    run = is_new.cumsum(0, dtype=torch.int32).long()
    starts = places.new_zeros(len(keys) + 1).index_copy_(0, run * is_new, places)
    start = starts.index_select(0, run)
    sorted_places = torch.stack([by_cell.index_select(0, start), places - start])
    first, slot = torch.empty_like(sorted_places).index_copy_(1, by_cell, sorted_places)
    return first, slot


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    """Return each point's cell as int32 (z, y, x), or all -1 outside the grid."""
    cells = [_cells_along(axis, points, grid) for axis in reversed(range(len(grid.cells)))]
    table = torch.stack(cells, 1)
    return torch.where((table >= 0).all(1, keepdim=True), table, -1).int()


def _cells_along(axis: int, points: Tensor, grid: VoxelGrid) -> Tensor:
    """Return each point's cell on one axis, or -1. To upload all axes' sizes, a GPU would wait."""
    position = widen(points[:, axis])
    # A GPU multiplies by the reciprocal of a Python number, which can move a point off its cell.
    scaled = (position - grid.origin[axis]) / position.new_full((), grid.cell_size[axis])
    cells = scaled.nan_to_num(-1).floor().clamp(-1, 2**31).long()
    return torch.where(cells < grid.cells[axis], cells, -1)
