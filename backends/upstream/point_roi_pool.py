"""The pools over 3D boxes. mmcv finds the top and bottom from a box's middle, which rounds."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._paired import differentiable
from compat.backends._point_results import take_box_points
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    packed,
    unfit,
    unfit_atomic_sums,
    unfit_launch,
)

_LIMITS = (
    f"{LIMITS}; 65,535 finite boxes and 2^20 points; "
    "a point within a rounding of a box's top or bottom may fall on either side"
)


def _unfit_boxes(boxes: Tensor, reasons: list[str]) -> Iterator[str]:
    if not reasons and not boxes.isfinite().all():
        reasons.append("a box is not finite")
    yield from reasons


def _without_nan(points: Tensor) -> Tensor:
    """mmcv takes a height of NaN for inside."""
    return packed(points.detach()).nan_to_num(torch.inf)


def _aware_declines(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Iterator[str]:
    made = len(rois) * max(len(points), math.prod(size) * max(limit, features.shape[1]))
    reasons = [
        *unfit(rois, points, features, made=made),
        *unfit_launch(max(len(rois), features.shape[1]), max(len(points), math.prod(size))),
        *unfit_atomic_sums(),
    ]
    if max(size) > 255:
        reasons.append("mmcv holds a voxel's place along a side in one byte")
    return _unfit_boxes(rois, reasons)


@backend.kernel(
    "roiaware_pool3d",
    declines=_aware_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{_LIMITS}; 255 voxels a side",
)
def roiaware_pool3d(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Tensor:
    wide, shape = packed(features), (len(rois), *size, features.shape[1])
    winners = wide.new_zeros(shape, dtype=torch.int32)
    members = winners.new_zeros(*shape[:4], limit)

    def pooled(values: Tensor) -> Tensor:
        given, output = (packed(rois), _without_nan(points), values), values.new_zeros(shape)
        method = int(mode == "mean")
        extension().roiaware_pool3d_forward(*given, winners, members, output, pool_method=method)
        return output

    def backward(grad: Tensor, values: Tensor) -> list[Tensor]:
        total = torch.zeros_like(values)
        extension().roiaware_pool3d_backward(members, winners, grad, total, pool_method=1)
        return [total]

    if mode == "mean":
        return differentiable(pooled, backward, wide).to(features.dtype)
    # mmcv finds the winners. They are read here, because its maximum skips NaN and -inf.
    pooled(wide.detach().nan_to_num(torch.inf, None, -3.4e38))
    values = wide.gather(0, winners.flatten(0, 3).clamp(min=0).long()).view(shape)
    return torch.where(winners >= 0, values, 0).to(features.dtype)


def _point_declines(points: Tensor, features: Tensor, boxes: Tensor, count: int) -> Iterator[str]:
    made = math.prod(boxes.shape[:2]) * max(points.shape[1], 4 * count)
    launch = unfit_launch(max(boxes.shape[:2]), points.shape[1])
    return _unfit_boxes(boxes, [*unfit(points, boxes, made=made), *launch])


@backend.kernel(
    "roipoint_pool3d", declines=_point_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """mmcv has no gradient, so it pools each point's number, and the points are read here."""
    batch, absent = points.shape[:2]
    numbers = packed(torch.arange(absent, device=points.device).expand(batch, -1)[..., None])
    pooled = numbers.new_full((*boxes.shape[:2], count, 4), absent)
    empty = numbers.new_zeros(boxes.shape[:2], dtype=torch.int32)
    extension().roipoint_pool3d_forward(_without_nan(points), packed(boxes), numbers, pooled, empty)
    return take_box_points(points, features, pooled[..., 3].long())
