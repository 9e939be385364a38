from typing import Any

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("deformable_attention")
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = working_dtype(value.dtype)
    return _attend(value, shapes.long(), starts.long(), locations.to(dtype), weights.to(dtype))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_value, grad_locations, grad_weights = _attend_backward(grad, *ctx.saved_tensors)
    return grad_value, None, None, grad_locations, grad_weights


def _fake(value: Tensor, *others: Tensor) -> Tensor:
    return value.new_empty(value.shape[0], others[-1].shape[1], value.shape[2] * value.shape[3])


def _fake_backward(grad: Tensor, value: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (value, *others[2:]))


@library_op("deformable_attention", fake=_fake, save=_save, backward=_backward)
def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    others = map(Tensor.contiguous, (shapes, starts, locations, weights))
    return native().deformable_attention(value, *others)


@library_op("deformable_attention_backward", fake=_fake_backward)
def _attend_backward(
    grad: Tensor, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    others = map(Tensor.contiguous, (shapes, starts, locations, weights))
    return native().deformable_attention_backward(grad.contiguous(), value, *others)
