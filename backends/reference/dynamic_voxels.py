import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends._row_groups import reduce_groups
from compat.backends.geometry import VoxelGrid, distinct_sites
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
    (rows,) = (coors >= 0).all(1).nonzero(as_tuple=True)
    kept = coors.index_select(0, rows)
    limits = [int(high) + 1 for high in kept.amax(0).cpu()] if len(kept) else [1] * kept.shape[1]
    cells, voxels = distinct_sites(kept, limits)
    ones = torch.ones_like(voxels, dtype=torch.int32)
    counts = ones.new_zeros(len(cells)).index_add_(0, voxels, ones)
    reduced = reduce_groups(widen(feats).index_select(0, rows), voxels, counts, reduce_type)
    point_voxels = ones.new_full((len(coors),), -1).index_copy_(0, rows, voxels.int())
    return reduced.to(feats.dtype), cells, point_voxels, counts
