"""The voxel entries of `mmcv._ext`, which mmdet3d calls directly. Most fill their arguments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, overwrite, settings_of
from compat._base.torch_private import check_as_it_runs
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
    """Group points into voxels as `voxelization` does, and write them into the given buffers.

    The buffers' rows past the last voxel are left as they are.

    Args:
        points: `[points, columns]`, each `(x, y, z)` and then any features.
        voxel_size: `[NDim]`, a voxel's sides `(x, y, z)`.
        coors_range: `[2 * NDim]`, the grid's minima and then its maxima.
        voxels: Receives each voxel's points, `[rows, max_points, columns]`, padded with zeros.
        coors: Receives each voxel's cell `(z, y, x)`, `[rows, NDim]`.
        num_points_per_voxel: Receives each voxel's number of points, `[rows]`.
        voxel_num: A tensor that is filled with the number of voxels.
        max_points: The most points in a voxel.
        max_voxels: The most voxels.
        NDim: The number of the grid's axes.
        deterministic: Ignored, since the result is always deterministic.

    Raises:
        ValueError: If a buffer has the wrong shape, or fewer rows than there are voxels. Nothing
            has been written then.
    """
    results = voxelize(points, _checked_grid(voxel_size, coors_range, NDim), max_voxels, max_points)
    buffers = {"voxels": voxels, "coors": coors, "num_points_per_voxel": num_points_per_voxel}
    count = results[0].shape[0]
    most = max_voxels if is_exporting_to_onnx() else count  # A graph must fit any cloud.
    check_tensor("voxel_num", voxel_num)
    for (name, buffer), result in zip(buffers.items(), results, strict=False):
        check_shape(name, buffer, "voxels", *result.shape[1:])
        if buffer.shape[0] < most:
            raise ValueError(f"{name} has {len(buffer)} rows, but there are {most} voxels")
    if is_exporting_to_onnx():
        _write_in_a_graph(list(buffers.values()), results, voxel_num, max_voxels)
        return
    for buffer, result in zip(buffers.values(), results, strict=False):
        buffer[:count] = result
    voxel_num.fill_(count)


def _write_in_a_graph(
    buffers: Sequence[Tensor], results: Sequence[Tensor], voxel_num: Tensor, max_voxels: int
) -> None:
    """Write the voxels and their number, in a way that both of ONNX's exporters can follow."""
    count = results[0].shape[0]
    for buffer, result in zip(buffers, results, strict=False):
        overwrite(buffer, torch.cat([result.to(buffer.dtype), buffer[count:]]))
    overwrite(voxel_num, voxel_num * 0 + count)
    if isinstance(count, torch.SymInt):
        # A batch norm asks whether the caller's slices have rows. The graph also takes none.
        check_as_it_runs(voxel_num.item() >= 1)
        check_as_it_runs(voxel_num.item() <= max_voxels)


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    """Write the cell of the grid that holds each point into `coors`.

    Args:
        points: `[points, columns]`, each `(x, y, z)` and then any features.
        voxel_size: `[NDim]`, a voxel's sides `(x, y, z)`.
        coors_range: `[2 * NDim]`, the grid's minima and then its maxima.
        coors: Receives the cells `(z, y, x)`, `[points, NDim]`. That of a point outside the grid is
            all -1.
        NDim: The number of the grid's axes.
    """
    cells = voxel_cells(points, _checked_grid(voxel_size, coors_range, NDim))
    check_shape("coors", coors, *cells.shape)
    overwrite(coors, cells)


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    """Reduce points to voxels as `dynamic_scatter` does, without recording a gradient.

    Args:
        feats: `[points, channels]`.
        coors: Each point's cell, `[points, axes]` in int32 or int64.
        reduce_type: `"max"`, `"mean"` or `"sum"`.

    Returns:
        A list of the reduced features, `[voxels, channels]`, the sorted cells, `[voxels, axes]`,
        each point's voxel or -1 if it was dropped, `[points]` in int32, and each voxel's number of
        points, `[voxels]` in int32.
    """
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
    """Write the gradient of `dynamic_point_to_voxel_forward`'s features into `grad_feats`.

    Args:
        grad_feats: Is overwritten with the gradient, `[points, channels]`.
        grad_reduced_feats: The gradient of the reduced features, `[voxels, channels]`.
        feats: The features that the forward call took, `[points, channels]`.
        reduced_feats: Ignored, since the reduction is repeated.
        coors_idx: Each point's voxel, `[points]`, as the forward call returned it.
        reduce_count: Ignored, like `reduced_feats`.
        reduce_type: The reduction of the forward call.
    """
    grad = dynamic_scatter_gradient(grad_reduced_feats, feats, coors_idx, reduce_type)
    check_shape("grad_feats", grad_feats, *grad.shape)
    grad_feats.copy_(grad)


def _checked_grid(voxel_size: Tensor, coors_range: Tensor, axes: int) -> VoxelGrid:
    """Return the grid that the two tensors describe, after checking that it has `axes` axes."""
    check_shape("voxel_size", voxel_size, axes)
    check_shape("coors_range", coors_range, 2 * axes)
    return make_voxel_grid(
        settings_of("voxel_size", voxel_size), settings_of("coors_range", coors_range)
    )
