"""The pooling of a frustum's points in C++. Its two ops give each other's derivatives.

Both walk over points that join a weight, a source row and a target row. One adds up the weighted
sources in their targets, and the other adds up each point's dot product in its weight's place.
"""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("frustum_pool")
def frustum_pool(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    count: int,
) -> Tensor:
    return _sums(depth, widen(feat), ranks_depth, ranks_feat, ranks_bev, count).to(feat.dtype)


@backend.kernel("frustum_unpool")
def frustum_unpool(
    pooled: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
) -> tuple[Tensor, Tensor]:
    grad = widen(pooled)
    depth_grad = _dots(widen(feat), grad, ranks_depth, ranks_feat, ranks_bev, len(depth))
    feat_grad = _sums(depth, grad, ranks_depth, ranks_bev, ranks_feat, len(feat))
    return depth_grad, feat_grad.to(feat.dtype)


@backend.kernel("voxel_pool")
def voxel_pool(features: Tensor, cells: Tensor, count: int) -> Tensor:
    wide, points = widen(features), torch.arange(len(cells), dtype=cells.dtype, device=cells.device)
    one = wide.new_ones(1)
    return _sums(one, wide, torch.zeros_like(cells), points, cells, count).to(features.dtype)


def _save_for_sums(
    ctx: Any,
    weights: Tensor,
    rows: Tensor,
    places: Tensor,
    sources: Tensor,
    targets: Tensor,
    needs_weights: bool,
) -> None:
    ctx.rows = rows.shape[0]
    ctx.save_for_backward(weights, rows if needs_weights else None, places, sources, targets)


def _sums_backward(ctx: Any, grad: Tensor, needs_weights: bool, needs_rows: bool) -> Gradients:
    weights, rows, places, sources, targets = ctx.saved_tensors
    grad, gradients = grad.contiguous(), Gradients()
    if needs_weights:
        gradients["weights"] = _dots(rows, grad, places, sources, targets, weights.shape[0])
    if needs_rows:
        gradients["rows"] = _sums(weights, grad, places, targets, sources, ctx.rows)
    return gradients


def _fake_sums(rows: Tensor, count: int) -> Tensor:
    return rows.new_empty(count, rows.shape[1])


@library_op("frustum_sums", fake=_fake_sums, save=_save_for_sums, backward=_sums_backward)
def _sums(
    weights: Tensor, rows: Tensor, places: Tensor, sources: Tensor, targets: Tensor, count: int
) -> Tensor:
    return native().frustum_sums(*dense(weights, rows, places, sources, targets), count)


def _save_for_dots(
    ctx: Any, rows: Tensor, others: Tensor, places: Tensor, sources: Tensor, targets: Tensor
) -> None:
    ctx.save_for_backward(rows, others, places, sources, targets)


def _dots_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, others, places, sources, targets = ctx.saved_tensors
    return {
        "rows": _sums(grad, others, places, targets, sources, rows.shape[0]),
        "others": _sums(grad, rows, places, sources, targets, others.shape[0]),
    }


def _fake_dots(rows: Tensor, count: int) -> Tensor:
    return rows.new_empty(count)


@library_op("frustum_dots", fake=_fake_dots, save=_save_for_dots, backward=_dots_backward)
def _dots(
    rows: Tensor, others: Tensor, places: Tensor, sources: Tensor, targets: Tensor, count: int
) -> Tensor:
    return native().frustum_dots(*dense(rows, others, places, sources, targets), count)
