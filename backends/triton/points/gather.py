"""Grouping and three-point interpolation, which check their indices as they read."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.deferred_checks import fault_word
from compat._base.fault_messages import bad_index
from compat._base.precision import widen
from compat.backends._shared.points.gather_corrections import weights_gradient
from compat.backends.triton import backend
from compat.backends.triton._atomics import cannot_repeat, check_atomics
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round
from compat.backends.triton._transpose import from_channels_last

_NOTE = "no deterministic gradient for the features"


def _declines(features: Tensor, indices: Tensor, weight: Tensor | None = None) -> Iterator[str]:
    yield from cannot_run_or_round(features, (features if weight is None else weight).dtype)
    yield from cannot_repeat("features", features)


@backend.kernel("group_points", declines=_declines, note=_NOTE, checks_indices=True)
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    return _gather(features, indices, None)


@backend.kernel("three_interpolate", declines=_declines, note=_NOTE, checks_indices=True)
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    return _gather(features, indices, weight)


def _op_name(weight: Tensor | None) -> str:
    return "group_points" if weight is None else "three_interpolate"


def _new_output(features: Tensor, indices: Tensor, weight: Tensor | None) -> Tensor:
    batch, groups, size = indices.shape
    shape = batch, features.shape[1], groups
    return features.new_empty((*shape, size) if weight is None else shape)


def _save(
    ctx: Any, features: Tensor, indices: Tensor, weight: Tensor | None, needs_weight: bool
) -> None:
    ctx.points = features.shape[2]
    ctx.save_for_backward(features if needs_weight else None, indices, weight)


def _backward(ctx: Any, grad: Tensor, needs_features: bool) -> Gradients:
    features, indices, weight = ctx.saved_tensors
    grad_features = grad_weight = None
    if needs_features:
        grad_features = _gather_backward(grad, indices, weight, ctx.points)
    if features is not None:
        safe = indices.clamp(0, ctx.points - 1)
        grad_weight = weights_gradient(widen(grad), widen(features), safe)
        grad_weight = torch.where((safe == indices).all(2, keepdim=True), grad_weight, 0)
    return {"features": grad_features, "weight": grad_weight}


@library_op("triton_gather_points", fake=_new_output, save=_save, backward=_backward)
def _gather(features: Tensor, indices: Tensor, weight: Tensor | None) -> Tensor:
    output = _new_output(features, indices, weight)
    fault = fault_word(bad_index(_op_name(weight)), features.device)
    tensors = features, indices, weight, (output, fault)
    _run("forward", *tensors, output.shape, features.shape[2], *features.stride())
    return output


@library_op(
    "triton_gather_points_backward",
    fake=lambda grad, points: grad.new_empty((*grad.shape[:2], points)),
)
def _gather_backward(grad: Tensor, indices: Tensor, weight: Tensor | None, points: int) -> Tensor:
    check_atomics(_op_name(weight), "features")
    batch, channels = grad.shape[:2]
    sums = grad.new_zeros((batch, points, channels), dtype=torch.float32)
    _run("backward", grad.contiguous(), indices, weight, (sums,), grad.shape, points)
    return from_channels_last(sums, (batch, channels, points), grad.dtype)


def _tiles(kernel: str, channels: int) -> tuple[int, int, int]:
    """Return a tile's targets and channels, and its warps."""
    block = block_for(channels, 8 if kernel == "forward" else 32)
    return tile_rows(min(2048 // block, 512)), block, 4


def _run(
    kernel: str,
    source: Tensor,
    indices: Tensor,
    weight: Tensor | None,
    results: tuple[Tensor, ...],
    gathered: torch.Size,
    points: int,
    *steps: int,
) -> None:
    batch, channels, *per_channel = gathered
    targets = math.prod(per_channel)
    rows, block, warps = _tiles(kernel, channels)
    programs = batch * cdiv(targets, rows) * cdiv(channels, block)
    weight = None if weight is None else weight.contiguous()
    args = source, indices.contiguous(), weight, *results, points, targets, *steps
    launch(f"points.gather.{kernel}", programs, *args, channels, rows, block, num_warps=warps)
