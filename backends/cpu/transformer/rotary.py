"""The rotary embedding in C++."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import at_precision_of, working_dtype
from compat.backends._shared.transformer import rotary as shared
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("rotary")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    cos, sin = at_precision_of(cos, x.dtype), at_precision_of(sin, x.dtype)
    return _rotate(x, cos, sin, interleaved, False)


def _dense_rows(*tensors: Tensor) -> list[Tensor]:
    return [tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in tensors]


def _fake_tables(x: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    wide = working_dtype(x.dtype)
    return x.new_empty(shape, dtype=wide), x.new_empty(shape, dtype=wide)


def _backward(ctx: Any, grad: Tensor, needs_x: bool) -> Gradients:
    return shared.backward(_rotate, _tables_backward, ctx, grad, needs_x)


@library_op("rotary", fake=shared.new_output, save=shared.save, backward=_backward)
def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, adjoint: bool) -> Tensor:
    return native().rotary(*_dense_rows(x, cos, sin), interleaved, adjoint)


@library_op("rotary_tables_backward", fake=_fake_tables)
def _tables_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], interleaved: bool
) -> tuple[Tensor, Tensor]:
    return native().rotary_tables_backward(*_dense_rows(grad, x), shape, interleaved)
