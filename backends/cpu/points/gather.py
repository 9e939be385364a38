"""Grouping and three-point interpolation in C++.

One kernel gathers points' features or spreads them back, so it gives derivatives of every order.
"""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends._shared.points.pairs import widen_both
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("group_points")
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    flat = indices.int().flatten(1)[..., None]
    taken = _mix(widen(features), flat, None, features.shape[2], False)
    return taken.view(*features.shape[:2], *indices.shape[1:]).to(features.dtype)


@backend.kernel("three_interpolate")
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    wide, weight = widen_both(features, weight)
    return _mix(wide, indices.int(), weight, features.shape[2], False).to(features.dtype)


def _save(
    ctx: Any, values: Tensor, indices: Tensor, weights: Tensor | None, points: int, spread: bool
) -> None:
    ctx.points, ctx.spread = points, spread
    ctx.save_for_backward(None if weights is None else values, indices, weights)


def _backward(ctx: Any, grad: Tensor, needs_weights: bool) -> Gradients:
    values, indices, weights = ctx.saved_tensors
    grad_weights = None
    if needs_weights:
        at_points, at_targets = (grad, values) if ctx.spread else (values, grad)
        terms = [_mix(at_points, term, None, ctx.points, False) for term in indices.split(1, 2)]
        grad_weights = torch.stack([(term * at_targets).sum(1) for term in terms], 2)
    grad_values = _mix(grad, indices, weights, ctx.points, not ctx.spread)
    return {"values": grad_values, "weights": grad_weights}


def _fake(values: Tensor, indices: Tensor, points: int, spread: bool) -> Tensor:
    return values.new_empty(*values.shape[:2], points if spread else indices.shape[1])


@library_op("mix_points", fake=_fake, save=_save, backward=_backward)
def _mix(
    values: Tensor, indices: Tensor, weights: Tensor | None, points: int, spread: bool
) -> Tensor:
    return native().mix_points(*dense(values, indices, weights), points, spread)
