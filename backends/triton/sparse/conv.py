"""Sparse convolution. It is bilinear, so two ops give its derivatives of every order.

Both end in the same arguments: the tiled table, the one that leads back, the links, the pairs,
their taps' starts, which of a pair is the source, whether the tables are one, and the precision.
They are not one list, because autograd takes much longer over an op with a list.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends import Limit
from compat.backends._shared.dense import dense
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round, old_gpu
from compat.backends.triton._tuning import run_tuned
from compat.backends.triton.sparse._tiling import (
    Blocks,
    forward_tiling,
    weight_tiling,
    work_of_a_pair,
)
from compat.backends.triton.sparse.geometry import (
    GEOMETRY_LIMIT,
    MAX_TAPS,
    links_of,
    pairs_of,
    table_of,
    worth_sorting,
)

MAX_CHANNELS = 2**15


def _declines(features: Tensor, *_: object) -> Iterator[str]:
    yield from list(old_gpu(features)) or cannot_run_or_round(features)


def _channels_fit(weight: Tensor) -> bool:
    return 1 <= weight.shape[0] <= MAX_CHANNELS and 1 <= weight.shape[-1] <= MAX_CHANNELS


def _uses_tf32(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> bool:
    return _precision(features.dtype, geometry._hints.tf32) == "tf32"


@backend.kernel(
    "sparse_conv",
    declines=_declines,
    limits=[GEOMETRY_LIMIT, Limit(f"1 to {MAX_CHANNELS:,} channels", _channels_fit)],
    uses_tf32=_uses_tf32,
)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    trains = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    submanifold = geometry.kind == "submanifold"
    # Among distinct sites, a submanifold's table leads back too, with its taps in reverse.
    symmetric = submanifold and geometry._in_sites.ordered
    precision = _precision(features.dtype, geometry._hints.tf32)
    by_taps = worth_sorting(geometry, work_of_a_pair(weight, precision))
    table = table_of(geometry, inverse and not symmetric, by_taps)
    links = links_of(geometry) if trains or submanifold == inverse else None
    back = pairs = starts = None
    if trains:
        back = table if symmetric else table_of(geometry, not inverse, by_taps)
        pairs, starts = pairs_of(geometry, by_taps)
    rows = (geometry.in_indices if inverse else geometry.out_indices).shape[0]
    source_side = int(submanifold != inverse)
    tables = table, back, links, pairs, starts, source_side, symmetric, precision
    return _conv(features, weight.flatten(1, -2), bias, rows, *tables)


def _save(
    ctx: Any,
    features: Tensor,
    weight: Tensor,
    table: Tensor,
    back: Tensor | None,
    links: Tensor | None,
    pairs: Tensor | None,
    starts: Tensor | None,
    source_side: int,
    symmetric: bool,
    precision: str,
) -> None:
    ctx.source_side, ctx.symmetric, ctx.precision = source_side, symmetric, precision
    ctx.save_for_backward(features, weight, table, back, links, pairs, starts)


def _saved(
    ctx: Any, needs_operand: bool
) -> tuple[Tensor, Tensor, tuple[Any, ...], tuple[Any, ...]]:
    """Return the two operands, the ops' last arguments as they were given, and those reversed."""
    first, second, table, back, links, pairs, starts = ctx.saved_tensors
    if back is None and needs_operand:
        raise RuntimeError(
            "this sparse convolution was traced without gradients; trace it with them"
        )
    side, settings = ctx.source_side, (ctx.symmetric, ctx.precision)
    ahead = table, back, links, pairs, starts, side, *settings
    backwards = back, table, links, pairs, starts, 1 - side, *settings
    return first, second, ahead, backwards


def _conv_backward(
    ctx: Any, grad: Tensor, needs_features: bool, needs_weight: bool, needs_bias: bool
) -> Gradients:
    features, weight, ahead, backwards = _saved(ctx, needs_features or needs_weight)
    grad, rows = grad.contiguous(), features.shape[0]
    gradients: Gradients = {}
    if needs_features:
        gradients["features"] = _conv(grad, weight.transpose(0, 2), None, rows, *backwards)
    if needs_weight:
        gradients["weight"] = _weight_grad(features, grad, *ahead)
    if needs_bias:
        gradients["bias"] = grad.sum(0, dtype=torch.float32).to(grad.dtype)
    return gradients


def _save_weight_grad(
    ctx: Any,
    features: Tensor,
    grad: Tensor,
    table: Tensor,
    back: Tensor,
    links: Tensor | None,
    pairs: Tensor,
    starts: Tensor,
    source_side: int,
    symmetric: bool,
    precision: str,
) -> None:
    _save(ctx, features, grad, table, back, links, pairs, starts, source_side, symmetric, precision)


def _weight_grad_backward(ctx: Any, weight: Tensor) -> Gradients:
    """Return second derivatives. What comes in has a weight's shape, and is used as one."""
    features, grad, ahead, backwards = _saved(ctx, needs_operand=True)
    return {
        "features": _conv(grad, weight.transpose(0, 2), None, features.shape[0], *backwards),
        "grad": _conv(features, weight, None, grad.shape[0], *ahead),
    }


def _precision(dtype: torch.dtype, spconv_allows_tf32: bool = False) -> str:
    if dtype != torch.float32:
        return "ieee"
    if spconv_allows_tf32:
        return "tf32"
    # Once the newer switch has been set, reading the older one raises.
    matmul = torch.backends.cuda.matmul
    chosen = getattr(matmul, "fp32_precision", None)
    return "tf32" if (matmul.allow_tf32 if chosen is None else chosen == "tf32") else "ieee"


def _new_output(features: Tensor, weight: Tensor, rows: int) -> Tensor:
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
    symmetric: bool,
    precision: str,
) -> Tensor:
    outs, taps, ins = weight.shape
    tiles, _, tile = table.shape
    choices, splits = forward_tiling(tiles, tile, weight)
    out_stride, tap_stride, in_stride = weight.stride()
    first_tap, features = weight, features.contiguous()
    if symmetric and source_side == 0:
        first_tap, tap_stride = weight[:, -1], -tap_stride

    def run(blocks: Blocks) -> Tensor:
        if splits == 1:
            output = _new_output(features, weight, rows)
        else:
            output = features.new_empty(splits, rows, outs, dtype=torch.float32)
        launch(
            "sparse.conv.convolve",
            tiles * cdiv(outs, blocks.outs) * splits,
            *(features, first_tap, *dense(bias), output, table),
            # Only a table whose sources are first in the pairs can meet repeated sites.
            None if source_side else links,
            *(rows, splits, table.stride(0), out_stride, tap_stride, in_stride),
            *(ins, outs, taps, tile, blocks.ins, blocks.outs, precision),
            num_warps=blocks.warps,
            num_stages=blocks.stages,
        )
        return output if splits == 1 else output.sum(0).to(features.dtype)

    kind = "convolve", ins, outs, taps, features.dtype, precision, tile, in_stride == 1
    return run_tuned(run, choices, kind, rows, features.device)


def _new_weight(features: Tensor, grad: Tensor, starts: Tensor) -> Tensor:
    return features.new_empty(grad.shape[1], starts.shape[0] - 1, features.shape[1])


@library_op(
    "triton_sparse_conv_weight_grad",
    fake=_new_weight,
    save=_save_weight_grad,
    backward=_weight_grad_backward,
)
def _weight_grad(
    features: Tensor,
    grad: Tensor,
    table: Tensor,
    back: Tensor,
    links: Tensor | None,
    pairs: Tensor,
    starts: Tensor,
    source_side: int,
    symmetric: bool,
    precision: str,
) -> Tensor:
    ins, outs, taps = features.shape[1], grad.shape[1], starts.shape[0] - 1
    choices, block_of_pairs, runs = weight_tiling(pairs.shape[0], features, grad)
    operands = features.contiguous(), grad.contiguous(), pairs, starts

    def run(blocks: Blocks) -> Tensor:
        grad_weight = _new_weight(features, grad, starts)
        parts = features.new_empty(runs + taps, outs, ins, dtype=torch.float32)
        launch(
            "sparse.conv.weight_parts",
            (runs + taps) * cdiv(ins, blocks.ins) * cdiv(outs, blocks.outs),
            *(*operands, parts, runs, source_side, ins, outs, taps, block_for(taps, MAX_TAPS)),
            *(block_of_pairs, blocks.ins, blocks.outs, precision),
            num_warps=blocks.warps,
            num_stages=blocks.stages,
        )
        block = block_for(outs * ins, tile_rows(1024))
        args = parts, starts, grad_weight, runs, ins, outs, taps, block
        launch("sparse.conv.add_weight_parts", taps * cdiv(outs * ins, block), *args)
        return grad_weight

    kind = "weight", ins, outs, taps, features.dtype, precision
    return run_tuned(run, choices, kind, grad.shape[0], features.device)
