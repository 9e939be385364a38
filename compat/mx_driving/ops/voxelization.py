"""The sorting of points into voxels, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize

__all__ = ["voxelization"]


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = -1,
    max_voxels: int = -1,
    deterministic: bool = True,
    layout: str = "XYZ",
) -> Tensor | tuple[int, Tensor, Tensor, Tensor]:
    """Gather points into voxels, or with -1 for either limit give each point's cell.

    Args:
        points: `[points, columns]`, with (x, y, z) first.
        voxel_size: A cell's sides along x, y and z.
        coors_range: The grid's three minima, and then its maxima.
        max_points: Each voxel keeps only its first so many points.
        max_voxels: Voxels come in order of first appearance, and only so many are kept.
        deterministic: Accepted and ignored, since the result always is.
        layout: The order of the voxels' cells, "XYZ" or "ZYX".

    Returns:
        The number of voxels, their points `[voxels, max_points, columns]`, their int32 cells
        `[voxels, 3]`, and their int32 counts `[voxels]`. With -1, only int32 cells `[points, 3]`.
        As in mx_driving those are (z, y, x) whatever the `layout`, and -1 outside the grid.
    """
    check_choice("layout", layout, ("XYZ", "ZYX"))
    grid = make_voxel_grid(voxel_size, coors_range)
    if -1 in (max_points, max_voxels):
        return voxel_cells(points, grid)
    voxels, cells, counts, _ = voxelize(points, grid, max_voxels, max_points)
    return voxels.shape[0], voxels, cells.flip(1) if layout == "XYZ" else cells, counts
