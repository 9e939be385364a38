"""The steps of spconv's voxel generators around `voxelize`, and the way back to points."""

import torch
from torch import Tensor

from compat._base.compiling import factories
from compat._base.custom_ops import library_op
from compat._ops._checks.tensors import check_floating, check_integer, check_tensor


def placed_points(points: Tensor, columns: int, device: torch.device | str) -> Tensor:
    """Return `points` on `device`, once they are known to be floating `[rows, columns]`."""
    check_floating("points", points)
    if points.dim() != 2 or points.shape[1] != columns:
        raise ValueError(
            f"points must have shape [rows, {columns}] for num_point_features {columns}, "
            f"not {list(points.shape)}"
        )
    # Torch would copy from "cpu" to "cpu:0", on threads that hang in a forked process.
    return points.to("cpu" if torch.device(device).type == "cpu" else device)


def pad_with_mean(voxels: Tensor, counts: Tensor) -> Tensor:
    """Replace the zeros after each voxel's points with the mean of those points."""
    counts = counts[:, None, None]
    is_point = factories().arange(voxels.shape[1], device=voxels.device)[:, None] < counts
    return torch.where(is_point, voxels, voxels.sum(1, keepdim=True) / counts)


def gather_by_voxel(features: Tensor, point_voxels: Tensor, fill: float) -> Tensor:
    """Return each point's row of its voxel's `features`, or `fill` where its voxel is -1."""
    check_tensor("the voxel features", features)
    check_integer("pc_voxel_id", point_voxels)
    if point_voxels.dim() != 1:
        raise ValueError(f"pc_voxel_id must have shape [points], not {list(point_voxels.shape)}")
    padded = torch.cat([features.new_full((1, *features.shape[1:]), fill), features])
    return padded.index_select(
        0, _rows_after_fill(point_voxels, features.shape[0]).to(features.device)
    )


@library_op(
    "rows_after_fill",
    fake=lambda point_voxels: point_voxels.new_empty(point_voxels.shape),
    in_onnx=lambda point_voxels: point_voxels + 1,
)
def _rows_after_fill(point_voxels: Tensor, voxels: int) -> Tensor:
    """Return each point's voxel plus 1, once all are known to exist or to be -1."""
    outside = point_voxels[(point_voxels < -1) | (point_voxels >= voxels)]
    if len(outside):
        raise ValueError(
            f"pc_voxel_id holds {int(outside[0])}, but the voxel features have {voxels} rows"
        )
    return (point_voxels + 1).contiguous()
