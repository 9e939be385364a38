"""BorderAlign in one launch each way. Backward keeps which sample won, and not the maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat.backends import Limit
from compat.backends._shared.dense import dense
from compat.backends.triton import backend
from compat.backends.triton._atomics import cannot_repeat, check_atomics
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_run_or_round

_BLOCK = 256


def _declines(features: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_run_or_round(features)
    yield from cannot_repeat("input", features)


def _fits(features: Tensor, boxes: Tensor) -> bool:
    return features.shape[0] * features.shape[1] * boxes.shape[1] <= 2**30


@backend.kernel(
    "border_align",
    declines=_declines,
    limits=[Limit("at most 2^30 results", _fits)],
    note="no deterministic gradient",
)
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    return _largest(features, boxes, pool_size)[0]


def _new_results(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    shape = maps.shape[0], maps.shape[1] // 4, boxes.shape[1], 4
    return maps.new_empty(shape), maps.new_empty(shape, dtype=torch.int32)


def _save(ctx: Any, result: tuple[Tensor, Tensor], maps: Tensor, boxes: Tensor, steps: int) -> None:
    ctx.shape, ctx.steps = list(maps.shape), steps
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(boxes, result[1])


def _backward(ctx: Any, grad: Tensor | None, _: None) -> Gradients:
    if grad is None:
        return {}
    boxes, winners = ctx.saved_tensors
    return {"maps": _largest_backward(grad, boxes, winners, ctx.shape, ctx.steps)}


def _run(
    kernel: str, maps: Tensor, boxes: Tensor, values: Tensor, winners: Tensor, steps: int
) -> None:
    size, block = values.numel(), tile_rows(_BLOCK)
    sizes = size, boxes.shape[1], values.shape[1], *maps.shape[2:], steps, block
    # A fused multiply-add could move a sample over the map's edge.
    launch(kernel, cdiv(size, block), *dense(maps, boxes, values, winners), *sizes, **UNFUSED)


@library_op("triton_border_align", fake=_new_results, save=_save, backward=_backward)
def _largest(maps: Tensor, boxes: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    largest, winners = _new_results(maps, boxes)
    _run("rois.box_features.largest_on_sides", maps, boxes, largest, winners, steps)
    return largest, winners


@library_op("triton_border_align_backward", fake=lambda grad, shape: grad.new_empty(shape))
def _largest_backward(
    grad: Tensor, boxes: Tensor, winners: Tensor, shape: Sequence[int], steps: int
) -> Tensor:
    check_atomics("border_align", "input")
    sums = grad.new_zeros(shape, dtype=torch.float32)
    _run("rois.box_features.spread_to_winners", sums, boxes, grad, winners, steps)
    return sums.to(grad.dtype)
