"""The sigmoid focal loss in C++. Class weights, which may learn, reach it as rows' scales."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import working_dtype
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("sigmoid_focal_loss")
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    wide = working_dtype(x.dtype)
    if weight is None:
        scales = x.new_ones(x.shape[0], dtype=wide)
    else:
        scales = torch.nn.functional.pad(weight.to(wide), (0, 1), value=1).index_select(0, target)
    loss = _loss(x, target, scales, gamma, alpha, reduction != "none")
    return (loss / max(x.shape[0], 1) if reduction == "mean" else loss).to(x.dtype)


def _save(
    ctx: Any, x: Tensor, target: Tensor, scales: Tensor, gamma: float, alpha: float, summed: bool
) -> None:
    ctx.save_for_backward(x, target, scales)
    ctx.gamma, ctx.alpha, ctx.summed = gamma, alpha, summed


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, target, scales = ctx.saved_tensors
    grad_x, grad_scales = _loss_backward(grad, x, target, scales, ctx.gamma, ctx.alpha, ctx.summed)
    return {"x": grad_x, "scales": grad_scales}


def _fake(x: Tensor, scales: Tensor, summed: bool) -> Tensor:
    return scales.new_empty(()) if summed else x.new_empty(x.shape)


def _fake_backward(x: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), scales.new_empty(scales.shape)


@library_op("sigmoid_focal_loss", fake=_fake, save=_save, backward=_backward)
def _loss(
    x: Tensor, target: Tensor, scales: Tensor, gamma: float, alpha: float, summed: bool
) -> Tensor:
    return native().sigmoid_focal_loss(*dense(x, target, scales), gamma, alpha, summed)


@library_op("sigmoid_focal_loss_backward", fake=_fake_backward)
def _loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    scales: Tensor,
    gamma: float,
    alpha: float,
    summed: bool,
) -> tuple[Tensor, Tensor]:
    tensors = dense(grad, x, target, scales)
    return native().sigmoid_focal_loss_backward(*tensors, gamma, alpha, summed)
