from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat.backends._library import library_op
from compat.backends._precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("roi_align")
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    pooled = _roi_align(widen(features), images, boxes, list(size), scale, ratio, largest, aligned)
    return pooled.to(features.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, images, boxes, _, scale, ratio, largest, aligned = inputs
    ctx.options = list(maps.shape), scale, ratio, aligned
    ctx.save_for_backward(maps if largest else None, images, boxes)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _roi_align_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 7


def _fake(maps: Tensor, images: Tensor, boxes: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    return maps.new_empty(boxes.shape[0], maps.shape[1], *size)


@library_op("roi_align", fake=_fake, save=_save, backward=_backward)
def _roi_align(
    maps: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    return native().roi_align(maps, *dense(images, boxes), size, scale, ratio, largest, aligned)


@library_op("roi_align_backward", fake=lambda grad, *others: grad.new_empty(others[3]))
def _roi_align_backward(
    grad: Tensor,
    maps: Tensor | None,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    return native().roi_align_backward(
        grad.contiguous(), maps, *dense(images, boxes), shape, scale, ratio, aligned
    )
