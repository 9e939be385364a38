"""The sigmoid focal loss in one pass each way, which keeps only its inputs for the gradient."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_write, wants_gradient

_BLOCK = 1024


def _declines(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Iterator[str]:
    yield from cannot_write(x)
    if x.shape[1] >= 2**31:
        yield "there are 2^31 classes or more"
    if weight is not None and wants_gradient(weight):
        yield "it has no gradient for the weight"


@backend.kernel("sigmoid_focal_loss", declines=_declines, limits="no gradient for the weight")
def sigmoid_focal_loss(
    x: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    return _focal_loss(x, target, weight, gamma, alpha, reduction)


def _new_loss(
    x: Tensor, target: Tensor, weight: Any, gamma: Any, alpha: Any, reduction: str
) -> Tensor:
    return x.new_empty(x.shape if reduction == "none" else ())


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, target, weight, *ctx.options = inputs
    ctx.save_for_backward(x, target, weight)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _focal_loss_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 5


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
    tensors = x, target, weight, losses
    _launch_over("losses.focal.forward", *tensors, gamma=gamma, alpha=alpha, reduction=reduction)
    return losses if reduction == "none" else losses.sum().to(x.dtype)


@library_op("triton_sigmoid_focal_loss_backward", fake=lambda grad, x, *_: x.new_empty(x.shape))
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
