"""Deformable aggregation in C++. Its ops share deformable attention's names and derivative."""

from functools import partial

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat.backends._shared.attention import deformable as shared
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("deformable_aggregation")
def deformable_aggregation(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = working_dtype(features.dtype)
    tables = shapes.long(), starts.long()
    return _aggregate(features.contiguous(), *tables, locations.to(dtype), weights.to(dtype))


def _new_output(value: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty((*weights.shape[:2], value.shape[2]))


@library_op("deformable_aggregation_backward", fake=shared.new_gradients)
def _aggregate_backward(
    grad: Tensor,
    needs_value: bool,
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = dense(value, shapes, starts, locations, weights)
    return native().deformable_aggregation_backward(grad.contiguous(), needs_value, *inputs)


@library_op(
    "deformable_aggregation",
    fake=_new_output,
    save=shared.save,
    backward=partial(shared.backward, _aggregate_backward),
    multiplies=True,
)
def _aggregate(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    return native().deformable_aggregation(*dense(value, shapes, starts, locations, weights))
