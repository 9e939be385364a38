"""Memory grows only with the number of boxes. The one wait is for the length of the result."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends._precision import widen
from compat.backends._suppression import best_first
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_read

_BLOCK = 512
_GROUP = 32


def _declines(boxes: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_read(boxes)


@backend.kernel("nms", declines=_declines)
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int | None
) -> Tensor:
    if labels is not None:
        labels = labels.detach().double() if labels.is_floating_point() else labels.long()
    return _nms(boxes.detach().float(), widen(scores.detach()), labels, threshold, offset)


@backend.kernel("nms_rotated", declines=_declines)
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return nms(boxes, scores, labels, threshold, None)


def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@library_op("triton_nms", fake=_fake)
def _nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int | None
) -> Tensor:
    order = best_first(scores)
    keep = torch.ones_like(order, dtype=torch.int8)
    tensors = *dense(boxes[order], None if labels is None else labels[order]), keep
    count, rows, options = len(order), tile_rows(32), (threshold, offset, _BLOCK)
    # A fused multiply-add could move a ratio over the threshold.
    exact = {"enable_fp_fusion": False}
    for start in range(0, count, _BLOCK):
        end = min(start + _BLOCK, count)
        launch("nms.settle", 1, *tensors, start, end, *options, **exact)
        programs = cdiv(count - end, rows)
        launch("nms.sweep", programs, *tensors, start, count, *options, rows, _GROUP, **exact)
    return order[keep != 0]
