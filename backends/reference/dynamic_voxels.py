import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends._row_groups import group_by_cell, reduce_groups
from compat.backends.geometry import VoxelGrid
from compat.backends.reference import backend


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    position = widen(points[:, : len(grid.cells)])
    scaled = (position - position.new_tensor(grid.origin)) / position.new_tensor(grid.cell_size)
    cells = scaled.nan_to_num(-1).floor().clamp(-1, 2**31).long()
    inside = ((cells >= 0) & (cells < cells.new_tensor(grid.cells))).all(1, keepdim=True)
    return torch.where(inside, cells, -1).int().flip(1).contiguous()


@backend.kernel("dynamic_scatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors)
    reduced = reduce_groups(widen(feats).index_select(0, rows), voxels, counts, reduce_type)
    return reduced.to(feats.dtype), cells, point_voxels, counts
