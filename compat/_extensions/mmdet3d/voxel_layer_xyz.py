"""The voxels of both BEVFusions and of MapTR, whose cells are (x, y, z)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.exporting import overwrite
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
    is_filled = torch.arange(coors.shape[0], device=coors.device)[:, None] < count
    overwrite(coors, torch.where(is_filled, coors.flip(1), coors))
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
    overwrite(coors, coors.flip(1))
