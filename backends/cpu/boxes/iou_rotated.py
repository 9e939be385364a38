"""Overlaps of rotated boxes and of 3D ones in C++, with their gradients."""

from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat._base.torch_private import is_transformed
from compat.backends._shared.boxes import iou_rotated as shared
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.iou import new_gradients, new_overlaps
from compat.backends._shared.modes import under_transforms
from compat.backends._shared.recompute import formula_gradients
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

_MODES = ("iou", "iof", "intersection")


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    dtype = working_dtype(torch.promote_types(first.dtype, second.dtype))
    return _iou(first.to(dtype), second.to(dtype), _MODES.index(mode), aligned).to(first.dtype)


@backend.kernel("box_iou_3d", gives_way=under_transforms)
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return box_iou_rotated(first, second, "iou", aligned)  # The C++ tells them by their 7 columns.


def _gradients(
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    mode: int,
    aligned: bool,
    needs_first: bool,
    needs_second: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Return both gradients from the C++, or for a second derivative from plain torch."""
    if not torch.is_grad_enabled() or is_transformed():
        return _iou_backward(grad, first, second, mode, aligned)
    shape = shapes.CUBOID if first.shape[1] == 7 else shapes.ROTATED
    overlaps = shapes.paired_overlaps if aligned else shapes.all_overlaps
    formula, needs = partial(overlaps, shape, mode=_MODES[mode]), (needs_first, needs_second)
    grad_first, grad_second = formula_gradients(formula, (first, second), needs, [grad])
    return grad_first, grad_second


@library_op(
    "box_iou_rotated",
    fake=new_overlaps,
    save=shared.save,
    backward=partial(shared.backward, _gradients),
)
def _iou(first: Tensor, second: Tensor, mode: int, aligned: bool) -> Tensor:
    return native().box_iou_rotated(*dense(first, second), mode, aligned)


@library_op("box_iou_rotated_backward", fake=new_gradients)
def _iou_backward(
    grad: Tensor, first: Tensor, second: Tensor, mode: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    tensors = dense(grad.double(), first, second)
    grad_first, grad_second = native().box_iou_rotated_backward(*tensors, mode, aligned)
    return grad_first.to(first.dtype), grad_second.to(second.dtype)
