"""Grouping and three-point interpolation of points' features by mmcv."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.fault_messages import bad_index
from compat.backends._shared.points.gather_corrections import weights_gradient
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import as_moved, new_result
from compat.backends.upstream._mmcv_kernel import (
    declines_if_deterministic,
    launch_limit,
    mmcv_kernel,
)
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu


def _values_made(features: Tensor, indices: Tensor) -> int:
    """Return the size of the result, or of the features with a spare point if that is larger."""
    batch, channels, points = features.shape
    return channels * max(indices.numel(), batch * (points + 1))


_LAUNCH = launch_limit(
    "samples or channels",
    "indices in a sample",
    lambda features, indices: (max(features.shape[:2]), math.prod(indices.shape[1:])),
)


def _with_safe_indices(op: str, features: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features, and int32 indices that stay within them.

    Where the device checks the indices, a stray one is sent to a new last point of NaN.
    """
    if defers(indices):
        points = features.shape[2]
        stray = flag_invalid(indices.clamp(0, points - 1) == indices, bad_index(op))
        features = pad(features, (0, 1), value=torch.nan)
        indices = indices.masked_fill(stray, points)
    return features, indices.int().contiguous()


@mmcv_kernel(
    "group_points",
    on_npu="group_points_backward_npu",
    declines=declines_if_deterministic,
    values_made=_values_made,
    limits=[_LAUNCH],
    checks_indices=True,
    **after_triton(),
)
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    features, indices = _with_safe_indices("group_points", features, indices)
    batch, channels, points = features.shape
    _, groups, size = indices.shape
    sizes = {"b": batch, "c": channels, "n": points, "npoints": groups, "nsample": size}

    def forward(rows: Tensor) -> Tensor:
        output = new_result(rows, (batch, channels, groups, size))
        mmcv_extension.group_points_forward(as_moved(rows), indices, as_moved(output), **sizes)
        return output

    def backward(grad: Tensor) -> list[Tensor]:
        grad_rows = grad.new_zeros(batch, channels, points, dtype=torch.float32)
        mmcv_extension.group_points_backward(grad.float(), indices, grad_rows, **sizes)
        return [grad_rows.to(grad.dtype)]

    rows = features if on_a_gpu(features) else features.float()
    return differentiable(forward, backward, rows, keeps_inputs=False).to(features.dtype)


@mmcv_kernel(
    "three_interpolate",
    on_npu="three_interpolate_backward_npu",
    declines=declines_if_deterministic,
    values_made=_values_made,
    limits=[_LAUNCH],
    checks_indices=True,
    **after_triton(),
)
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    features, indices = _with_safe_indices("three_interpolate", features, indices)
    learns_weight = weight.requires_grad
    batch, channels, points = features.shape
    sizes = {"b": batch, "c": channels, "m": points, "n": indices.shape[1]}

    def forward(rows: Tensor, shares: Tensor) -> Tensor:
        output = rows.new_empty(*rows.shape[:2], indices.shape[1])
        mmcv_extension.three_interpolate_forward(rows, indices, shares, output, **sizes)
        return output

    def backward(grad: Tensor, rows: Tensor, shares: Tensor) -> list[Tensor | None]:
        grad_rows = torch.zeros_like(rows)
        mmcv_extension.three_interpolate_backward(grad, indices, shares, grad_rows, **sizes)
        return [grad_rows, weights_gradient(grad, rows, indices) if learns_weight else None]

    return differentiable(forward, backward, features.float(), weight.float()).to(features.dtype)
