"""mmdet3d's voxels, whose cells are (z, y, x). Sizes and ranges are (x, y, z) in every fork."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.settings import whole_size
from compat.mmcv import _ext_voxels as _of_mmcv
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
    """Fill the buffers' first rows as mmcv's `hard_voxelize_forward` does, and return how many."""
    count = torch.zeros((), dtype=torch.int64, device="cpu")
    grid, buffers = _on_the_host(voxel_size, coors_range), (voxels, coors, num_points_per_voxel)
    _of_mmcv.hard_voxelize_forward(points, *grid, *buffers, count, max_points, max_voxels, axes)
    return whole_size("the number of voxels", count) if is_exporting_to_onnx() else int(count)


def dynamic_voxelize(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    axes: int = 3,
) -> None:
    """Fill `coors`, `[points, axes]`, with each point's cell, which is all -1 outside the grid."""
    _of_mmcv.dynamic_voxelize_forward(points, *_on_the_host(voxel_size, coors_range), coors, axes)


def _on_the_host(size: Sequence[float], bounds: Sequence[float]) -> tuple[Tensor, Tensor]:
    return (
        torch.as_tensor(size, dtype=torch.float32, device="cpu"),
        torch.as_tensor(bounds, dtype=torch.float32, device="cpu"),
    )
