"""The fakes and the derivative of our own kernels for deformable attention."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients


def new_output(value: Tensor, weights: Tensor) -> Tensor:
    """Return an unfilled output, `[batch, queries, heads * channels]`."""
    batch, _, heads, channels = value.shape
    return value.new_empty((batch, weights.shape[1], heads * channels))


def new_gradients(
    needs_value: bool, value: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return unfilled gradients of the three tensors. The value's is empty unless it is needed."""
    grad_value = value.new_empty(value.shape if needs_value else 0)
    return grad_value, locations.new_empty(locations.shape), weights.new_empty(weights.shape)


def save(
    ctx: Any, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> None:
    """Keep the inputs, from which backward finds the samples again."""
    ctx.save_for_backward(value, shapes, starts, locations, weights)


def backward(
    gradients: Callable[..., tuple[Tensor, Tensor, Tensor]],
    ctx: Any,
    grad: Tensor,
    needs_value: bool,
) -> Gradients:
    """Return the gradients that a backend's `gradients(grad, needs_value, *inputs)` computes."""
    grad_value, grad_locations, grad_weights = gradients(grad, needs_value, *ctx.saved_tensors)
    return {"value": grad_value, "locations": grad_locations, "weights": grad_weights}
