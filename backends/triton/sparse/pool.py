"""Sparse max and average pooling. One op gives the results and derivatives of every order."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends._shared.dense import dense
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch
from compat.backends.triton._limits import cannot_run
from compat.backends.triton.sparse.geometry import GEOMETRY_LIMIT, links_of, table_of


@backend.kernel("sparse_max_pool", declines=cannot_run, limits=[GEOMETRY_LIMIT])
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    return _over_windows(features.float(), True, geometry).to(features.dtype)


@backend.kernel("sparse_avg_pool", declines=cannot_run, limits=[GEOMETRY_LIMIT])
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    wide = features.float()
    counts = _over_windows(wide.new_ones(wide.shape[0], 1), False, geometry)
    return (_over_windows(wide, False, geometry) / counts).to(features.dtype)


def _over_windows(values: Tensor, largest: bool, geometry: Geometry) -> Tensor:
    trains = torch.is_grad_enabled() and values.requires_grad
    table = table_of(geometry, to_inputs=False)
    back = table_of(geometry, to_inputs=True) if trains else None
    rows, taps = geometry.out_indices.shape[0], geometry.window.volume
    return _pool(values, rows, largest, None, None, table, back, links_of(geometry), taps)


def _save(
    ctx: Any,
    result: Tensor,
    values: Tensor,
    largest: bool,
    source_marks: Tensor | None,
    target_marks: Tensor | None,
    table: Tensor,
    back: Tensor | None,
    links: Tensor | None,
    taps: int,
) -> None:
    ctx.rows, ctx.taps = values.shape[0], taps
    if largest:  # A maximum's gradient goes to the values that equal it.
        source_marks, target_marks = values, result
    ctx.save_for_backward(source_marks, target_marks, table, back, links)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    source_marks, target_marks, table, back, links = ctx.saved_tensors
    if back is None:
        raise RuntimeError("this sparse pool was traced without gradients; trace it with them")
    if source_marks is not None:
        source_marks, target_marks = source_marks.detach(), target_marks.detach()
    # On the way back, the sources and the targets change places.
    spread = _pool(grad, ctx.rows, False, target_marks, source_marks, back, table, links, ctx.taps)
    return {"values": spread}


def _new_output(values: Tensor, rows: int) -> Tensor:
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
    """Return each target's maximum or sum. With marks, it sums only sources of its own mark."""
    output, channels = _new_output(values, rows), values.shape[1]
    block = block_for(channels, 32)
    tensors = values.contiguous(), *dense(source_marks, target_marks), output, table, links
    args = *tensors, table.stride(0), largest, channels, taps, table.shape[2], block
    launch("sparse.pool.pool", table.shape[0] * cdiv(channels, block), *args, num_warps=8)
    return output
