"""RoIAlign in C++."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends._shared.rois import align as shared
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


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    return shared.backward(_roi_align_backward, ctx, grad)


@library_op("roi_align", fake=shared.new_output, save=shared.save, backward=_backward)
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


@library_op("roi_align_backward", fake=lambda grad, shape: grad.new_empty(shape))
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
