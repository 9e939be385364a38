"""The derivative of our own kernels for the overlaps of rotated boxes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients


def save(ctx: Any, first: Tensor, second: Tensor, mode: int | str, aligned: bool) -> None:
    """Keep the inputs, from which backward finds the intersections again."""
    ctx.save_for_backward(first, second)
    ctx.mode, ctx.aligned = mode, aligned


def backward(
    gradients: Callable[..., tuple[Tensor | None, Tensor | None]],
    ctx: Any,
    grad: Tensor,
    needs_first: bool,
    needs_second: bool,
) -> Gradients:
    """Return the gradients of both sets of boxes, which a backend's `gradients` computes."""
    first, second = ctx.saved_tensors
    grad_first, grad_second = gradients(
        grad, first, second, ctx.mode, ctx.aligned, needs_first, needs_second
    )
    return {"first": grad_first, "second": grad_second}
