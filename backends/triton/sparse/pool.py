from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, dense, launch
from compat.backends.triton._limits import cannot_read
from compat.backends.triton.sparse.geometry import geometry_is_too_large, links_of, table_of


def _declines(features: Tensor, geometry: Geometry) -> list[str]:
    return [*cannot_read(features), *geometry_is_too_large(geometry)]


@backend.kernel("sparse_max_pool", declines=_declines, limits="up to 4 axes and 4,096 taps")
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    return _over_windows(features.float(), True, geometry).to(features.dtype)


@backend.kernel("sparse_avg_pool", declines=_declines, limits="up to 4 axes and 4,096 taps")
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    wide = features.float()
    counts = _over_windows(wide.new_ones(wide.shape[0], 1), False, geometry)
    return (_over_windows(wide, False, geometry) / counts).to(features.dtype)


def _over_windows(values: Tensor, largest: bool, geometry: Geometry) -> Tensor:
    trains = torch.is_grad_enabled() and values.requires_grad
    tables = table_of(geometry, False), table_of(geometry, True) if trains else None
    rows, taps = geometry.out_indices.shape[0], geometry.window.volume
    return _pool(values, rows, largest, None, None, *tables, links_of(geometry), taps)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, _, largest, source_marks, target_marks, *tables, ctx.taps = inputs
    ctx.rows = values.shape[0]
    # A maximum's gradient goes to the values that equal it.
    ctx.save_for_backward(*((values, output) if largest else (source_marks, target_marks)), *tables)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    source_marks, target_marks, table, back, links = ctx.saved_tensors
    if back is None:
        raise RuntimeError("this sparse pool was traced without gradients; trace it with them")
    marks = [mark if mark is None else mark.detach() for mark in (target_marks, source_marks)]
    grad_values = _pool(grad, ctx.rows, False, marks[0], marks[1], back, table, links, ctx.taps)
    return grad_values, *[None] * 8


def _new_output(values: Tensor, rows: int, *_: Any) -> Tensor:
    return values.new_empty(rows, values.shape[1])


@library_op("triton_sparse_pool", fake=_new_output, save=_save, backward=_backward)
def _pool(
    values: Tensor,
    rows: int,
    largest: bool,
    source_marks: Tensor | None,
    target_marks: Tensor | None,
    table: Tensor,
    back: Tensor | None,
    links: Tensor | None,
    taps: int,
) -> Tensor:
    output, channels = _new_output(values, rows), values.shape[1]
    block = block_for(channels, 32)
    tensors = values.contiguous(), *dense(source_marks, target_marks), output, table, links
    args = *tensors, table.stride(0), largest, channels, taps, table.shape[2], block
    launch("sparse.pool.pool", table.shape[0] * cdiv(channels, block), *args, num_warps=8)
    return output
