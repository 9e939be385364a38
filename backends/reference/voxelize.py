import torch
from torch import Tensor

from compat.backends.geometry import VoxelGrid, site_keys
from compat.backends.reference import backend
from compat.backends.reference.dynamic_voxels import voxel_cells


@backend.kernel("voxelize")
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, cells = _cells_inside(points, grid)
    keys, by_cell = site_keys(cells.unbind(1), grid.cells).sort(stable=True)
    _, run, run_lengths = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
    run_starts = run_lengths.cumsum(0) - run_lengths
    slot = torch.arange(len(keys), device=points.device) - run_starts[run]
    first_points, by_appearance = by_cell[run_starts].sort()
    voxel = by_appearance.argsort()[run]
    rows = rows[by_cell]

    counts = run_lengths[by_appearance[:max_voxels]].clamp(max=max_points)
    voxels = points.new_zeros(len(counts), max_points, points.shape[1])
    (stored,) = ((voxel < max_voxels) & (slot < max_points)).nonzero(as_tuple=True)
    voxels[voxel[stored], slot[stored]] = points[rows[stored]]
    point_voxels = rows.new_full((len(points),), -1)
    point_voxels[rows] = torch.where(voxel < max_voxels, voxel, -1)
    return voxels, cells[first_points[:max_voxels]].flip(1).int(), counts.int(), point_voxels


def _cells_inside(points: Tensor, grid: VoxelGrid) -> tuple[Tensor, Tensor]:
    """The rows of the points that lie in the grid, and their cells."""
    cells = voxel_cells(points, grid).flip(1).long()
    (rows,) = (cells[:, 0] >= 0).nonzero(as_tuple=True)
    return rows, cells[rows]
