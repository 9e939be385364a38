"""Pools the points in 3D boxes by mmcv, into voxels or into a fixed number of points."""

import math

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends import Limit
from compat.backends._shared.points.results import take_box_points
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import (
    declines_if_deterministic,
    launch_limit,
    mmcv_kernel,
)
from compat.backends.upstream._mmcv_launch import mmcv_extension

_TALLEST = 2.0**16  # It stands for an infinite height, whose box would have no middle.
_FACES_NOTE = "a point within a rounding of a box's top or bottom may fall on either side"


def _without_nan(rois: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each NaN by a number that puts no point in a box. mmcv takes NaN for inside."""
    rois = contiguous_float(rois.detach()).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    rois[..., 5].nan_to_num_(posinf=_TALLEST)
    return rois, contiguous_float(points.detach()).nan_to_num(torch.inf)


def _aware_values(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int
) -> int:
    return len(rois) * max(len(points), math.prod(size) * max(limit, features.shape[1]))


def _aware_launch(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...]
) -> tuple[int, int]:
    return max(len(rois), features.shape[1]), max(len(points), math.prod(size))


@mmcv_kernel(
    "roiaware_pool3d",
    declines=declines_if_deterministic,
    values_made=_aware_values,
    limits=[
        launch_limit("boxes or channels", "points or voxels in a box", _aware_launch),
        # mmcv holds a voxel's place along a side in one byte.
        Limit("up to 255 voxels a side", lambda size: max(size) <= 255),
    ],
    note=_FACES_NOTE,
)
def roiaware_pool3d(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Tensor:
    shape, given_shape = (len(rois), *size, features.shape[1]), features.shape
    winners = features.new_empty(shape, dtype=torch.int32)
    members = winners.new_zeros(*shape[:4], limit)
    method = {"max": 0, "mean": 1}[mode]

    def pooled(values: Tensor, output: Tensor) -> Tensor:
        given = *_without_nan(rois, points), values
        mmcv_extension.roiaware_pool3d_forward(*given, winners, members, output, pool_method=method)
        return output

    def forward(values: Tensor) -> Tensor:
        if mode == "mean":
            return pooled(values, values.new_zeros(shape))
        # mmcv finds the winners. They are read here, because its maximum skips NaN and -inf.
        pooled(values.nan_to_num(torch.inf, None, -3.4e38), values.new_empty(shape))
        channels = torch.arange(shape[-1], dtype=torch.int32, device=values.device)
        return pad(values, (0, 0, 0, 1))[winners, channels]  # An empty voxel's -1 reads zeros.

    def backward(grad: Tensor) -> list[Tensor]:
        grad_features = grad.new_zeros(given_shape)
        mmcv_extension.roiaware_pool3d_backward(
            members, winners, grad, grad_features, pool_method=method
        )
        return [grad_features]

    return differentiable(forward, backward, features.float(), keeps_inputs=False).to(
        features.dtype
    )


def _point_values(points: Tensor, boxes: Tensor, count: int) -> int:
    return math.prod(boxes.shape[:2]) * max(points.shape[1], 4 * count)


def _point_launch(points: Tensor, boxes: Tensor) -> tuple[int, int]:
    return max(boxes.shape[:2]), points.shape[1]


@mmcv_kernel(
    "roipoint_pool3d",
    casts="features",
    inputs="points boxes",
    values_made=_point_values,
    limits=[launch_limit("samples or boxes", "points", _point_launch)],
    note=_FACES_NOTE,
)
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Where mmcv cannot pool the features, have it pool each point's number, and read them here."""
    boxes, cloud = _without_nan(boxes, points)
    empty = boxes.new_zeros(boxes.shape[:2], dtype=torch.int32)
    if _is_pooled_directly(points, features, empty.numel() * count):
        pooled = boxes.new_zeros(*empty.shape, count, 3 + features.shape[2])
        mmcv_extension.roipoint_pool3d_forward(cloud, boxes, features.contiguous(), pooled, empty)
        return pooled, empty
    batch, absent = points.shape[:2]
    numbers = contiguous_float(
        torch.arange(absent, device=points.device).expand(batch, -1)[..., None]
    )
    pooled = numbers.new_full((*empty.shape, count, 4), absent)
    mmcv_extension.roipoint_pool3d_forward(cloud, boxes, numbers, pooled, empty)
    return take_box_points(points, features, pooled[..., 3].long())


def _is_pooled_directly(points: Tensor, features: Tensor, rows: int) -> bool:
    """Tell whether mmcv's own result will do, which is in float32 and has no gradient."""
    if torch.is_grad_enabled() and (points.requires_grad or features.requires_grad):
        return False
    fits = 0 < features.numel() < 2**31 and rows * (3 + features.shape[2]) < 2**31
    return fits and points.dtype == features.dtype == torch.float32
