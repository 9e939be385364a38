"""Overlaps of rotated boxes in C++, with their gradients."""

from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat.backends._shared.boxes import iou_rotated as shared
from compat.backends._shared.boxes.iou import new_overlaps
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

_MODES = ("iou", "iof", "intersection")


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    dtype = working_dtype(torch.promote_types(first.dtype, second.dtype))
    return _iou(first.to(dtype), second.to(dtype), _MODES.index(mode), aligned).to(first.dtype)


def _gradients(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    mode: int,
    aligned: bool,
    needs_first: bool,
    needs_second: bool,
) -> tuple[Tensor, Tensor]:
    """Return both gradients, which the C++ computes in one pass whichever are needed."""
    return _iou_backward(grad, first, second, mode, aligned)


def _fake_backward(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    return first.new_empty(first.shape), second.new_empty(second.shape)


@library_op(
    "box_iou_rotated",
    fake=new_overlaps,
    save=shared.save,
    backward=partial(shared.backward, _gradients),
)
def _iou(first: Tensor, second: Tensor, mode: int, aligned: bool) -> Tensor:
    return native().box_iou_rotated(*dense(first, second), mode, aligned)


@library_op("box_iou_rotated_backward", fake=_fake_backward)
def _iou_backward(
    grad: Tensor, first: Tensor, second: Tensor, mode: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    return native().box_iou_rotated_backward(*dense(grad, first, second), mode, aligned)
