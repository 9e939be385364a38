from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends._transformer import ACTIVATIONS
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.function, ctx.gated, _ = inputs
    ctx.save_for_backward(x)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x,) = ctx.saved_tensors
    return _activation_backward(grad, x, ctx.function, ctx.gated), None, None, None


def _fake(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // (2 if gated else 1), dtype=dtype)


@backend.kernel("activation")
@library_op("activation", fake=_fake, save=_save, backward=_backward)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    return native().activation(x.contiguous(), ACTIVATIONS.index(function), gated, dtype)


@library_op("activation_backward", fake=lambda grad, x, *_: x.new_empty(x.shape))
def _activation_backward(grad: Tensor, x: Tensor, function: str, gated: bool) -> Tensor:
    return native().activation_backward(*dense(grad, x), ACTIVATIONS.index(function), gated)
