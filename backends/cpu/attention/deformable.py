"""Multi-scale deformable attention in C++."""

from functools import partial

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat.backends._shared.attention import deformable as shared
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("deformable_attention")
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = working_dtype(value.dtype)
    return _attend(value, shapes.long(), starts.long(), locations.to(dtype), weights.to(dtype))


def _gradients(
    grad: Tensor,
    needs_value: bool,
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return all three gradients, which the C++ computes in one pass whichever are needed."""
    return _attend_backward(grad, value, shapes, starts, locations, weights)


@library_op(
    "deformable_attention",
    fake=shared.new_output,
    save=shared.save,
    backward=partial(shared.backward, _gradients),
    multiplies=True,
)
def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    return native().deformable_attention(value, *dense(shapes, starts, locations, weights))


@library_op("deformable_attention_backward", fake=partial(shared.new_gradients, True))
def _attend_backward(
    grad: Tensor, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    sampling = dense(shapes, starts, locations, weights)
    return native().deformable_attention_backward(grad.contiguous(), value, *sampling)
