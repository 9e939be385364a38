import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.scatter.row_groups import group_by_cell, reduce_groups
from compat.backends.geometry import VoxelGrid
from compat.backends.reference import backend


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    cells = [_cells_along(axis, points, grid) for axis in reversed(range(len(grid.cells)))]
    table = torch.stack(cells, 1)
    return torch.where((table >= 0).all(1, keepdim=True), table, -1).int()


def _cells_along(axis: int, points: Tensor, grid: VoxelGrid) -> Tensor:
    """-1 outside the grid. One axis at a time, because to upload the grid a GPU would wait."""
    position = widen(points[:, axis])
    # A GPU multiplies by the reciprocal of a Python number, which can move a point off its cell.
    scaled = (position - grid.origin[axis]) / position.new_full((), grid.cell_size[axis])
    cells = scaled.nan_to_num(-1).floor().clamp(-1, 2**31).long()
    return torch.where(cells < grid.cells[axis], cells, -1)


@backend.kernel("dynamic_scatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors)
    reduced = reduce_groups(widen(feats).index_select(0, rows), voxels, counts, reduce_type)
    return reduced.to(feats.dtype), cells, point_voxels, counts
