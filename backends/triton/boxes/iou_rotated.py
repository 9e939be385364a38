"""Overlaps of rotated boxes and of 3D boxes, with their gradients.

Two edges must round the corner that they share alike, so no multiply-add is fused.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_read
from compat.backends.triton.boxes.iou import new_overlaps

_TILE = 128


def _declines(first: Tensor, second: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_read(first, second.dtype)


@backend.kernel("box_iou_rotated", declines=_declines)
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(first.float(), second.float(), mode, aligned).to(first.dtype)


@backend.kernel("box_iou_3d", declines=_declines)
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return box_iou_rotated(first, second, "iou_3d", aligned)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grads = [
        _overlaps_backward(grad, side, *ctx.saved_tensors, *ctx.options) if wanted else None
        for side, wanted in enumerate(ctx.needs_input_grad[:2])
    ]
    return *grads, None, None


def _new_gradient(grad: Tensor, side: int, first: Tensor, second: Tensor, *_: object) -> Tensor:
    return grad.new_empty((second if side else first).shape)


@library_op("triton_box_iou_rotated", fake=new_overlaps, save=_save, backward=_backward)
def _overlaps(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    overlaps = new_overlaps(first, second, mode, aligned)
    pairs, block = overlaps.numel(), tile_rows(_TILE)
    args = *dense(first, second), overlaps, pairs, len(second), mode, aligned, block
    launch("boxes.iou_rotated.forward", cdiv(pairs, block), *args, **UNFUSED)
    return overlaps


@library_op("triton_box_iou_rotated_backward", fake=_new_gradient)
def _overlaps_backward(
    grad: Tensor, side: int, first: Tensor, second: Tensor, mode: str, aligned: bool
) -> Tensor:
    grad_boxes = _new_gradient(grad, side, first, second)
    others, group = (1, 1) if aligned else (len(first if side else second), 32)
    count, rows = len(grad_boxes), tile_rows(_TILE // group)
    args = *dense(first, second, grad), grad_boxes, count, others, mode, aligned, side, rows, group
    launch("boxes.iou_rotated.backward", cdiv(count, rows), *args, **UNFUSED)
    return grad_boxes
