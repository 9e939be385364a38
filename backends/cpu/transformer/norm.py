"""RMSNorm and LayerNorm in C++. One kernel serves both, and keeps each row's statistics."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import working_dtype
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("rms_norm")
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return _norm(x, gamma.to(working_dtype(x.dtype)), None, eps, dtype)[0]


@backend.kernel("layer_norm")
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    wide = working_dtype(x.dtype)
    return _norm(x, gamma.to(wide), bias.to(wide), eps, dtype)[0]


def _save(
    ctx: Any, result: tuple[Tensor, Tensor], x: Tensor, gamma: Tensor, bias: Tensor | None
) -> None:
    _, statistics = result
    ctx.centred = bias is not None
    ctx.save_for_backward(x, gamma, statistics)


def _backward(ctx: Any, grad: Tensor, grad_statistics: Tensor) -> Gradients:
    x, gamma, statistics = ctx.saved_tensors
    grad_x, grad_gamma, grad_bias = _norm_backward(grad, x, gamma, statistics, ctx.centred)
    return {"x": grad_x, "gamma": grad_gamma, "bias": grad_bias}


def _fake(x: Tensor, gamma: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=dtype), gamma.new_empty(x.shape[0], 2)


def _fake_backward(x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), gamma.new_empty(gamma.shape), gamma.new_empty(gamma.shape)


@library_op("norm", fake=_fake, save=_save, backward=_backward)
def _norm(
    x: Tensor, gamma: Tensor, bias: Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return native().norm(*dense(x, gamma, bias), eps, dtype)


@library_op("norm_backward", fake=_fake_backward)
def _norm_backward(
    grad: Tensor, x: Tensor, gamma: Tensor, statistics: Tensor, centred: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return native().norm_backward(*dense(grad, x, gamma, statistics), centred)
