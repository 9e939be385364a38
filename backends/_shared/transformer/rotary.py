from collections.abc import Callable
from typing import Any

from torch import Tensor


def new_output(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cos, sin, ctx.interleaved, ctx.adjoint = inputs
    ctx.save_for_backward(x if any(ctx.needs_input_grad[1:3]) else None, cos, sin)


def backward(
    rotate: Callable[..., Tensor],
    tables_gradients: Callable[..., tuple[Tensor, Tensor]],
    ctx: Any,
    grad: Tensor,
) -> tuple[Tensor | None, ...]:
    x, cos, sin = ctx.saved_tensors
    grad_x = grad_cos = grad_sin = None
    if ctx.needs_input_grad[0]:
        grad_x = rotate(grad, cos, sin, ctx.interleaved, not ctx.adjoint)
    if x is not None:
        outer, inner = (x, grad) if ctx.adjoint else (grad, x)
        grad_cos, grad_sin = tables_gradients(outer, inner, cos.shape, ctx.interleaved)
    return grad_x, grad_cos, grad_sin, None, None
