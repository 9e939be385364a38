from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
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


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_x, grad_scales = _loss_backward(grad, *ctx.saved_tensors, *ctx.settings)
    return grad_x, None, grad_scales, None, None, None


def _fake(x: Tensor, target: Tensor, scales: Tensor, *settings: Any) -> Tensor:
    return scales.new_empty(()) if settings[-1] else x.new_empty(x.shape)


def _fake_backward(
    grad: Tensor, x: Tensor, target: Tensor, scales: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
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
