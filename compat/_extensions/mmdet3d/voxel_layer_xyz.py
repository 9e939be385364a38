"""The voxels of both BEVFusions and of MapTR, whose cells are (x, y, z)."""

from collections.abc import Sequence

from torch import Tensor

from compat._extensions.mmdet3d import voxel_layer as _zyx
from compat.mmcv._ext_voxels import dynamic_point_to_voxel_backward, dynamic_point_to_voxel_forward

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize",
    "hard_voxelize",
]


def hard_voxelize(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int,
    max_voxels: int,
    axes: int = 3,
    deterministic: bool = True,
) -> int:
    """Do as mmdet3d's own `hard_voxelize` does, with each cell in the other order."""
    settings = voxel_size, coors_range, max_points, max_voxels, axes
    count = _zyx.hard_voxelize(points, voxels, coors, num_points_per_voxel, *settings)
    coors[:count] = coors[:count].flip(1)
    return count


def dynamic_voxelize(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    axes: int = 3,
) -> None:
    """Do as mmdet3d's own `dynamic_voxelize` does, with each cell in the other order."""
    _zyx.dynamic_voxelize(points, coors, voxel_size, coors_range, axes)
    coors.copy_(coors.flip(1))
