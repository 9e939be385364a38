"""Geometric kernel attention in C++."""

from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import working_dtype
from compat.backends._shared.attention.deformable import new_output
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("geometric_kernel_attention")
def geometric_kernel_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    weights = weights.to(working_dtype(value.dtype))
    return _attend(value, shapes.long(), starts.long(), pixels.long(), weights)


def _save(
    ctx: Any, value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> None:
    ctx.save_for_backward(value, shapes, starts, pixels, weights)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    grad_value, grad_weights = _attend_backward(grad, *ctx.saved_tensors)
    return {"value": grad_value, "weights": grad_weights}


def _new_gradients(value: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    return value.new_empty(value.shape), weights.new_empty(weights.shape)


@library_op(
    "geometric_kernel_attention", fake=new_output, save=_save, backward=_backward, multiplies=True
)
def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    return native().geometric_kernel_attention(*dense(value, shapes, starts, pixels, weights))


@library_op("geometric_kernel_attention_backward", fake=_new_gradients)
def _attend_backward(
    grad: Tensor, value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    tensors = dense(grad, value, shapes, starts, pixels, weights)
    return native().geometric_kernel_attention_backward(*tensors)
