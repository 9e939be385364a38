"""Overlaps of rotated boxes and of 3D boxes, with their gradients.

Two edges must round the corner that they share alike, so no multiply-add is fused.
"""

from functools import partial

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.boxes import iou_rotated as shared
from compat.backends._shared.boxes.iou import new_overlaps
from compat.backends._shared.dense import dense
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_run

_TILE = 128


@backend.kernel("box_iou_rotated", declines=cannot_run)
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(first.float(), second.float(), mode, aligned).to(first.dtype)


@backend.kernel("box_iou_3d", declines=cannot_run)
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return box_iou_rotated(first, second, "iou_3d", aligned)


def _gradients(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    mode: str,
    aligned: bool,
    needs_first: bool,
    needs_second: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients that are needed. Each takes a launch, in which a box sums its pairs."""
    return (
        _overlaps_backward(grad, 0, first, second, mode, aligned) if needs_first else None,
        _overlaps_backward(grad, 1, first, second, mode, aligned) if needs_second else None,
    )


def _new_gradient(grad: Tensor, side: int, first: Tensor, second: Tensor) -> Tensor:
    return grad.new_empty((second if side else first).shape)


@library_op(
    "triton_box_iou_rotated",
    fake=new_overlaps,
    save=shared.save,
    backward=partial(shared.backward, _gradients),
)
def _overlaps(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    overlaps = new_overlaps(first, second, aligned)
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
