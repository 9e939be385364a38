"""The voxel entries of `mmcv._ext`, which mmdet3d calls directly. They fill their arguments."""

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_shape, check_tensor
from compat._ops.scatter.dynamic import dynamic_scatter, dynamic_scatter_gradient
from compat._ops.voxels.voxelize import VoxelGrid, make_voxel_grid, voxel_cells, voxelize

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "hard_voxelize_forward",
]


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    results = voxelize(points, _checked_grid(voxel_size, coors_range, NDim), max_voxels, max_points)
    buffers = {"voxels": voxels, "coors": coors, "num_points_per_voxel": num_points_per_voxel}
    count = len(results[0])
    check_tensor("voxel_num", voxel_num)
    for (name, buffer), result in zip(buffers.items(), results, strict=False):
        check_shape(name, buffer, "voxels", *result.shape[1:])
        if len(buffer) < count:
            raise ValueError(f"{name} has {len(buffer)} rows, but there are {count} voxels")
    for buffer, result in zip(buffers.values(), results, strict=False):
        buffer[:count] = result
    voxel_num.fill_(count)


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    cells = voxel_cells(points, _checked_grid(voxel_size, coors_range, NDim))
    check_shape("coors", coors, *cells.shape)
    coors.copy_(cells)


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    with torch.no_grad():
        return list(dynamic_scatter(feats, coors, reduce_type))


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    grad = dynamic_scatter_gradient(grad_reduced_feats, feats, coors_idx, reduce_type)
    check_shape("grad_feats", grad_feats, *grad.shape)
    grad_feats.copy_(grad)


def _checked_grid(voxel_size: Tensor, coors_range: Tensor, axes: int) -> VoxelGrid:
    check_shape("voxel_size", voxel_size, axes)
    check_shape("coors_range", coors_range, 2 * axes)
    return make_voxel_grid(voxel_size.tolist(), coors_range.tolist())
