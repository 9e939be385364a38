"""Grows text regions in C++."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("contour_expand", dtypes=[torch.float32])
def contour_expand(masks: Tensor, labels: Tensor, min_area: int, count: int) -> Tensor:
    grows = masks.shape[0] > 1
    mask = masks[0] if grows else masks.new_zeros(labels.shape)
    return _grow(labels, mask, None, None, count, min_area, 0.0)


@backend.kernel("pixel_group")
def pixel_group(
    mask: Tensor, embedding: Tensor, labels: Tensor, contour: Tensor, count: int, distance: float
) -> Tensor:
    return _grow(labels, mask, contour, widen(embedding), count, 0, distance)


@library_op("grow_regions", fake=lambda labels: labels.new_empty(labels.shape))
def _grow(
    labels: Tensor,
    mask: Tensor,
    contour: Tensor | None,
    embedding: Tensor | None,
    count: int,
    min_area: int,
    distance: float,
) -> Tensor:
    starts = None if contour is None else contour.view(torch.uint8)
    tensors = dense(labels, mask.view(torch.uint8), starts, embedding)
    return native().grow_regions(*tensors, count, min_area, distance)
