"""The fake and the derivative of our own kernels for the rotary embedding.

The rotation is linear in `x`, so its gradient is the same library op with `adjoint` flipped.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients


def new_output(x: Tensor) -> Tensor:
    """Return an unfilled, dense output of the shape of `x`."""
    return x.new_empty(x.shape)


def save(
    ctx: Any,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
    adjoint: bool,
    needs_cos: bool,
    needs_sin: bool,
) -> None:
    """Keep the tables, and `x` too if either table needs a gradient."""
    ctx.interleaved, ctx.adjoint = interleaved, adjoint
    ctx.save_for_backward(x if needs_cos or needs_sin else None, cos, sin)


def backward(
    rotate: Callable[..., Tensor],
    tables_gradients: Callable[..., tuple[Tensor, Tensor]],
    ctx: Any,
    grad: Tensor,
    needs_x: bool,
) -> Gradients:
    """Return the gradients of `x` and of the tables, which a backend's two functions compute."""
    x, cos, sin = ctx.saved_tensors
    grad_x = grad_cos = grad_sin = None
    if needs_x:
        grad_x = rotate(grad, cos, sin, ctx.interleaved, not ctx.adjoint)
    if x is not None:
        outer, inner = (x, grad) if ctx.adjoint else (grad, x)
        grad_cos, grad_sin = tables_gradients(outer, inner, cos.shape, ctx.interleaved)
    return {"x": grad_x, "cos": grad_cos, "sin": grad_sin}
