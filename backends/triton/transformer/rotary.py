"""The rotary embedding in one launch, for inputs and tables of any strides."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import at_precision_of
from compat.backends import Limit
from compat.backends._shared.transformer import rotary as shared
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round

_PAIRS = 1024


@backend.kernel(
    "rotary",
    casts="cos sin",
    declines=lambda x, *_: cannot_run_or_round(x),
    limits=[Limit("heads of at most 2^30 channels", lambda x: x.shape[3] <= 2**30)],
)
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    cos, sin = at_precision_of(cos, x.dtype), at_precision_of(sin, x.dtype)
    return _rotate(x, cos, sin, interleaved, False)


def _tables_backward(
    grad: Tensor, x: Tensor, shape: torch.Size, interleaved: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients of cos and sin, in plain torch, since tables seldom learn."""
    width = shape[3]
    axis = -1 if interleaved else -2
    grad, x = grad[..., :width].float(), x[..., :width].float()
    a, b = x.unflatten(3, (width // 2, 2) if interleaved else (2, width // 2)).unbind(axis)
    turned = torch.stack([-b, a], axis).flatten(3)
    return (grad * x).sum_to_size(shape), (grad * turned).sum_to_size(shape)


def _backward(ctx: Any, grad: Tensor, needs_x: bool) -> Gradients:
    return shared.backward(_rotate, _tables_backward, ctx, grad, needs_x)


@library_op("triton_rotary", fake=shared.new_output, save=shared.save, backward=_backward)
def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, adjoint: bool) -> Tensor:
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    if y.numel() == 0:
        return y
    if x.stride(3) != 1:
        x = x.contiguous()
    if cos.stride(3) != 1 or cos.stride() != sin.stride():
        cos, sin = cos.contiguous(), sin.contiguous()
    rows, *layout = _row_layout(x.shape, cos.shape, x.stride(), cos.stride(), y.stride())
    half = cos.shape[3] // 2
    block = block_for(half, 256, 8)
    height = tile_rows(_PAIRS // block)
    constants = x.shape[3], half, interleaved, adjoint, height, block
    launch(
        "transformer.rotary.rotate", cdiv(rows, height), x, cos, sin, y, rows, *layout, *constants
    )
    return y


@lru_cache(maxsize=256)
def _row_layout(
    shape: torch.Size,
    table_shape: torch.Size,
    x_strides: Sequence[int],
    table_strides: Sequence[int],
    y_strides: Sequence[int],
) -> tuple[int, ...]:
    """Return the number of rows, the two inner axes' sizes, and each tensor's three strides."""
    # Rows that share a table row go to one program, which then finds it in its cache.
    axes = sorted(range(3), key=lambda axis: table_shape[axis] == 1)
    outer, middle, inner = (shape[axis] for axis in axes)
    tensors = (shape, x_strides), (table_shape, table_strides), (shape, y_strides)
    strides = [steps[axis] if sizes[axis] > 1 else 0 for sizes, steps in tensors for axis in axes]
    return outer * middle * inner, middle, inner, *strides
