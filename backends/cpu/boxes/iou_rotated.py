from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import working_dtype
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

_MODES = ("iou", "iof", "intersection")


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    dtype = working_dtype(torch.promote_types(first.dtype, second.dtype))
    return _iou(first.to(dtype), second.to(dtype), _MODES.index(mode), aligned).to(first.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_iou_backward(grad, *ctx.saved_tensors, *ctx.options), None, None


def _fake(first: Tensor, second: Tensor, mode: int, aligned: bool) -> Tensor:
    return first.new_empty(first.shape[:1] if aligned else (first.shape[0], second.shape[0]))


def _fake_backward(grad: Tensor, first: Tensor, second: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return first.new_empty(first.shape), second.new_empty(second.shape)


@library_op("box_iou_rotated", fake=_fake, save=_save, backward=_backward)
def _iou(first: Tensor, second: Tensor, mode: int, aligned: bool) -> Tensor:
    return native().box_iou_rotated(*dense(first, second), mode, aligned)


@library_op("box_iou_rotated_backward", fake=_fake_backward)
def _iou_backward(
    grad: Tensor, first: Tensor, second: Tensor, mode: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    return native().box_iou_rotated_backward(*dense(grad, first, second), mode, aligned)
