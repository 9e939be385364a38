"""Groups points into voxels, in C++."""

from collections.abc import Sequence

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.voxels import voxelize as shared
from compat.backends.cpu import backend
from compat.backends.cpu._keys import KEY_BITS, MAX_AXES, fits_a_key
from compat.backends.cpu._native import native
from compat.backends.geometry import VoxelGrid


@backend.kernel(
    "voxelize",
    limits=[
        Limit(f"at most {MAX_AXES} axes", lambda grid: len(grid.cells) <= MAX_AXES),
        Limit(f"cells that fit a key of {KEY_BITS} bits", lambda grid: fits_a_key(grid.cells)),
    ],
)
def voxelize(
    points: Tensor, grid: VoxelGrid, max_voxels: int, max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _voxelize(points, grid.origin, grid.cell_size, grid.cells, max_voxels, max_points)


@library_op("voxelize", fake=shared.fake_voxels)
def _voxelize(
    points: Tensor,
    origin: Sequence[float],
    cell_size: Sequence[float],
    cells: Sequence[int],
    max_voxels: int,
    max_points: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    positions = widen(points[:, : len(cells)])
    point_voxels, voxels, sites, counts = native().voxelize(
        points.contiguous(), positions, origin, cell_size, cells, max_voxels, max_points
    )
    return voxels, sites, counts, point_voxels


@backend.kernel("voxel_cells")
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    return _cells(widen(points[:, : len(grid.cells)]), grid.origin, grid.cell_size, grid.cells)


@library_op("voxel_cells", fake=shared.new_cells)
def _cells(
    points: Tensor, origin: Sequence[float], cell_size: Sequence[float], cells: Sequence[int]
) -> Tensor:
    return native().voxel_cells(points, origin, cell_size, cells)
