"""Sparse convolution. It is bilinear, so two ops give its derivatives of every order.

Both end in the same arguments: the tiled table, the one that leads back, the links, the pairs,
their taps' starts, and which of a pair is the source. They are not one list, because autograd
takes much longer over an op with a list.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_write, old_gpu
from compat.backends.triton.sparse_sites import tile
from compat.backends.triton.sparse_tables import (
    MAX_TAPS,
    geometry_is_too_large,
    links_of,
    pairs_of,
    table_to_inputs,
    table_to_outputs,
)

MAX_CHANNELS = 2**15
# Enough programs to fill a large GPU twice. It is fixed, so the sums are cut alike on every GPU.
_WEIGHT_PROGRAMS = 512


def _declines(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Iterator[str]:
    yield from list(old_gpu(features)) or cannot_write(features)
    yield from geometry_is_too_large(geometry)
    if not (1 <= weight.shape[0] <= MAX_CHANNELS and 1 <= weight.shape[-1] <= MAX_CHANNELS):
        yield f"it takes 1 to {MAX_CHANNELS} channels"


@backend.kernel(
    "sparse_conv", declines=_declines, limits="up to 4 axes and 4,096 taps; 32,768 channels"
)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    trains = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    submanifold = geometry.kind == "submanifold"
    table = (table_to_inputs if inverse else table_to_outputs)(geometry)
    links = links_of(geometry) if trains or submanifold == inverse else None
    back = pairs = starts = None
    if trains:
        back = (table_to_outputs if inverse else table_to_inputs)(geometry)
        pairs, starts = pairs_of(geometry)
    rows = (geometry.in_indices if inverse else geometry.out_indices).shape[0]
    tables = table, back, links, pairs, starts, int(submanifold != inverse)
    return _conv(features, weight.flatten(1, -2), bias, rows, *tables)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], *inputs[-6:-1])
    ctx.source_side = inputs[-1]


def _saved(ctx: Any) -> tuple[Tensor, Tensor, tuple[Any, ...], tuple[Any, ...]]:
    """The two operands, then the tables as they were given, and reversed."""
    first, second, table, back, *shared = ctx.saved_tensors
    if back is None and any(ctx.needs_input_grad[:2]):
        raise RuntimeError(
            "this sparse convolution was traced without gradients; trace it with them"
        )
    side = ctx.source_side
    return first, second, (table, back, *shared, side), (back, table, *shared, 1 - side)


def _conv_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    features, weight, ahead, back = _saved(ctx)
    wants_features, wants_weight, wants_bias = ctx.needs_input_grad[:3]
    grad, rows = grad.contiguous(), features.shape[0]
    return (
        _conv(grad, weight.transpose(0, 2), None, rows, *back) if wants_features else None,
        _weight_grad(features, grad, *ahead) if wants_weight else None,
        grad.sum(0, dtype=torch.float32).to(grad.dtype) if wants_bias else None,
        *[None] * 7,
    )


def _weight_grad_backward(ctx: Any, weight: Tensor) -> tuple[Any, ...]:
    features, grad, ahead, back = _saved(ctx)
    return (
        _conv(grad, weight.transpose(0, 2), None, features.shape[0], *back),
        _conv(features, weight, None, grad.shape[0], *ahead),
        *[None] * 6,
    )


def _precision(dtype: torch.dtype) -> str:
    if dtype != torch.float32:
        return "ieee"
    # Once the newer switch has been set, reading the older one raises.
    matmul = torch.backends.cuda.matmul
    chosen = getattr(matmul, "fp32_precision", None)
    return "tf32" if (matmul.allow_tf32 if chosen is None else chosen == "tf32") else "ieee"


def _new_output(features: Tensor, weight: Tensor, bias: object, rows: int, *_: Any) -> Tensor:
    return features.new_empty(rows, weight.shape[0])


@library_op("triton_sparse_conv", fake=_new_output, save=_save, backward=_conv_backward)
def _conv(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rows: int,
    table: Tensor,
    back: Tensor | None,
    links: Tensor | None,
    pairs: Tensor | None,
    starts: Tensor | None,
    source_side: int,
) -> Tensor:
    output = _new_output(features, weight, bias, rows)
    outs, taps, ins = weight.shape
    short = features.element_size() == 2
    block_in = block_for(ins, 64 if short else 16, 16)
    block_out = block_for(outs, 128 if short else 64, 16)
    # Only a table whose sources are first in the pairs can meet repeated sites.
    tensors = weight, *dense(bias), output, table, None if source_side else links
    launch(
        "sparse_conv.convolve",
        table.shape[0] * cdiv(outs, block_out),
        features.contiguous(),
        *tensors,
        table.shape[1],
        *weight.stride(),
        *(ins, outs, taps, tile(), block_in, block_out, _precision(features.dtype)),
        num_warps=4 if short and block_out <= 32 else 8,
        num_stages=5,
    )
    return output


def _new_weight(features: Tensor, grad: Tensor, *tables: Any) -> Tensor:
    return features.new_empty(grad.shape[1], tables[4].shape[0] - 1, features.shape[1])


@library_op(
    "triton_sparse_conv_weight_grad", fake=_new_weight, save=_save, backward=_weight_grad_backward
)
def _weight_grad(
    features: Tensor,
    grad: Tensor,
    table: Tensor,
    back: Tensor,
    links: Tensor,
    pairs: Tensor,
    starts: Tensor,
    source_side: int,
) -> Tensor:
    by_weight = _new_weight(features, grad, table, back, links, pairs, starts)
    outs, taps, ins = by_weight.shape
    short = features.element_size() == 2
    block_in, block_out = (block_for(size, 128 if short else 64, 16) for size in (ins, outs))
    blocks = cdiv(ins, block_in) * cdiv(outs, block_out)
    runs = max(min(_WEIGHT_PROGRAMS // blocks, pairs.shape[0] // 4096), 1)
    step = tile_rows(64 if short else 16)
    parts = features.new_empty(runs + taps, outs, ins, dtype=torch.float32)
    launch(
        "sparse_conv.weight_parts",
        (runs + taps) * blocks,
        features.contiguous(),
        *(grad.contiguous(), pairs, starts, parts, runs, source_side),
        *(ins, outs, taps, block_for(taps, MAX_TAPS), step, block_in, block_out),
        _precision(features.dtype),
        num_warps=8 if block_in * block_out > 4096 else 4,
        num_stages=5,
    )
    block = block_for(outs * ins, tile_rows(1024))
    args = parts, starts, by_weight, runs, ins, outs, taps, block
    launch("sparse_conv.add_weight_parts", taps * cdiv(outs * ins, block), *args)
    return by_weight
