"""Overlaps of upright boxes in C++, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.torch_private import is_transformed
from compat.backends._shared.boxes.iou import new_gradients, new_overlaps
from compat.backends._shared.boxes.shapes import upright_overlaps
from compat.backends._shared.modes import under_transforms
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.recompute import formula_gradients
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("box_iou", gives_way=under_transforms)
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    return _iou(*widen_both(first, second), mode, aligned, offset).to(first.dtype)


def _save(ctx: Any, first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> None:
    ctx.save_for_backward(first, second)
    ctx.settings = mode, aligned, offset


def _backward(ctx: Any, grad: Tensor, needs_first: bool, needs_second: bool) -> Gradients:
    """Return both gradients from the C++, or for a second derivative from plain torch."""
    boxes, (mode, aligned, offset) = ctx.saved_tensors, ctx.settings

    def formula(first: Tensor, second: Tensor) -> Tensor:
        return upright_overlaps(first if aligned else first[:, None], second, mode, offset)

    if torch.is_grad_enabled() and not is_transformed():
        first, second = formula_gradients(formula, boxes, (needs_first, needs_second), [grad])
    else:
        first, second = _iou_backward(grad, *boxes, *ctx.settings)
    return {"first": first, "second": second}


@library_op("box_iou", fake=new_overlaps, save=_save, backward=_backward)
def _iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    return native().box_iou(*dense(first, second), mode == "iou", aligned, offset)


@library_op("box_iou_backward", fake=new_gradients)
def _iou_backward(
    grad: Tensor, first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int
) -> tuple[Tensor, Tensor]:
    tensors = dense(grad, first, second)
    grad_first, grad_second = native().box_iou_backward(*tensors, mode == "iou", aligned, offset)
    return grad_first.to(first.dtype), grad_second.to(second.dtype)
