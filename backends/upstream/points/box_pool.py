"""Pools the points in 3D boxes by mmcv, into voxels or into a fixed number of points."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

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
from compat.backends.upstream.points._heights import with_whole_heights

_TALLEST = 2.0**16  # It stands for an infinite height, whose box would have no middle.


def _without_nan(rois: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each NaN by a number that puts no point in a box. mmcv takes NaN for inside."""
    rois = contiguous_float(rois.detach()).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    rois[:, 5].nan_to_num_(posinf=_TALLEST)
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
    note="a point within a rounding of a box's top or bottom may fall on either side",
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
)
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Have mmcv pool each point's number, and read the points here, since it has no gradient."""
    batch, absent = points.shape[:2]
    numbers = contiguous_float(
        torch.arange(absent, device=points.device).expand(batch, -1)[..., None]
    )
    pooled = numbers.new_full((*boxes.shape[:2], count, 4), absent)
    empty = numbers.new_zeros(boxes.shape[:2], dtype=torch.int32)
    mmcv_extension.roipoint_pool3d_forward(
        *with_whole_heights(points, boxes), numbers, pooled, empty
    )
    return take_box_points(points, features, pooled[..., 3].long())
