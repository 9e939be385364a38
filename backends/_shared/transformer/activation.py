from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def new_output(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // (2 if gated else 1), dtype=dtype)


def new_gradient(grad: Tensor, x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.function, ctx.gated, _ = inputs
    ctx.save_for_backward(x)


def backward(gradient: Callable[..., Tensor], ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x,) = ctx.saved_tensors
    return gradient(grad, x, ctx.function, ctx.gated), None, None, None


ACTIVATIONS = ("gelu", "qgelu", "silu", "sigmoid", "relu", "srelu")
