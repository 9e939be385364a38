"""The sigmoid focal loss in one pass each way, which keeps only its inputs for the gradient."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.deferred_checks import fault_word
from compat._base.fault_messages import bad_target
from compat.backends import Limit
from compat.backends._shared.dense import dense
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round, wants_gradient

_BLOCK = 1024
_BAD_TARGET = bad_target("sigmoid_focal_loss")
_LIMITS = (
    Limit("fewer than 2^31 classes", lambda x: x.shape[1] < 2**31),
    Limit(
        "a weight without a gradient", lambda weight: weight is None or not wants_gradient(weight)
    ),
)


@backend.kernel(
    "sigmoid_focal_loss",
    casts="weight",
    declines=lambda x, *_: cannot_run_or_round(x),
    limits=_LIMITS,
    checks_indices=True,
)
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    return _focal_loss(x, target, weight, gamma, alpha, reduction)


def _new_loss(x: Tensor, reduction: str) -> Tensor:
    return x.new_empty(x.shape if reduction == "none" else ())


def _save(
    ctx: Any,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    gamma: float,
    alpha: float,
    reduction: str,
) -> None:
    ctx.save_for_backward(x, target, weight)
    ctx.gamma, ctx.alpha, ctx.reduction = gamma, alpha, reduction


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, target, weight = ctx.saved_tensors
    if ctx.reduction != "none":  # A stray target has spoilt the whole sum.
        grad = grad.masked_fill((target > x.shape[1]).any(), 0)
    return {"x": _focal_loss_backward(grad, x, target, weight, ctx.gamma, ctx.alpha, ctx.reduction)}


def _launch_over(
    kernel: str, x: Tensor, *tensors: Tensor | None, gamma: float, alpha: float, reduction: str
) -> None:
    rows, classes = x.shape
    size, block = rows * classes, tile_rows(_BLOCK)
    scale = 1 / max(rows, 1) if reduction == "mean" else 1.0
    args = *dense(x, *tensors), size, classes, gamma, alpha, scale, reduction != "none", block
    launch(kernel, cdiv(size, block), *args)


@library_op("triton_sigmoid_focal_loss", fake=_new_loss, save=_save, backward=_backward)
def _focal_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float, reduction: str
) -> Tensor:
    if reduction == "none":
        losses = x.new_empty(x.shape)
    else:
        losses = x.new_empty(cdiv(x.numel(), tile_rows(_BLOCK)), dtype=torch.float32)
    tensors = x, target, weight, losses, fault_word(_BAD_TARGET, x.device)
    _launch_over("losses.focal.forward", *tensors, gamma=gamma, alpha=alpha, reduction=reduction)
    return losses if reduction == "none" else losses.sum().to(x.dtype)


@library_op("triton_sigmoid_focal_loss_backward", fake=lambda x: x.new_empty(x.shape))
def _focal_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    gamma: float,
    alpha: float,
    reduction: str,
) -> Tensor:
    grad_x = x.new_empty(x.shape)
    tensors = x, target, weight, grad, grad_x
    _launch_over("losses.focal.backward", *tensors, gamma=gamma, alpha=alpha, reduction=reduction)
    return grad_x
