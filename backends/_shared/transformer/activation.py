"""The names of the activations, and the fakes and derivative of our own kernels for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients

# The C++ knows each by its place here.
ACTIVATIONS = ("gelu", "qgelu", "silu", "sigmoid", "relu", "srelu")


def new_output(x: Tensor, gated: bool, dtype: torch.dtype) -> Tensor:
    """Return an unfilled output, which has half the columns of `x` if it is gated."""
    return x.new_empty(x.shape[0], x.shape[1] // (2 if gated else 1), dtype=dtype)


def new_gradient(x: Tensor) -> Tensor:
    """Return an unfilled, dense gradient of `x`."""
    return x.new_empty(x.shape)


def save(ctx: Any, x: Tensor, function: str, gated: bool) -> None:
    """Keep the input, from which backward computes the activation again."""
    ctx.function, ctx.gated = function, gated
    ctx.save_for_backward(x)


def backward(gradient: Callable[..., Tensor], ctx: Any, grad: Tensor) -> Gradients:
    """Return the gradient of `x`, which a backend's `gradient` computes."""
    (x,) = ctx.saved_tensors
    return {"x": gradient(grad, x, ctx.function, ctx.gated)}
