"""NMS in two launches for each chunk of boxes: all pairs at once, then the choice among them.

A chunk's table has a bit for each pair, so it takes 10 MiB at most, for any number of boxes. The
one wait is for the length of the result.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.boxes.suppression import best_first
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import UNFUSED, cannot_read

_CHUNK = 8192
_WORD = 32
# The boxes that earlier chunks kept are spread over this many words, and so programs.
_EARLIER_WORDS = 64
_ROWS, _ROW_WARPS = 128, 4
_SETTLED_WORDS, _SETTLE_WARPS = 16, 16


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
    order, count = best_first(scores), boxes.shape[0]
    if count == 0:
        return order
    boxes, labels = boxes.contiguous(), None if labels is None else labels.contiguous()
    own_words = cdiv(min(count, _CHUNK), _WORD)
    words, stride = own_words + (_EARLIER_WORDS if count > _CHUNK else 0), own_words * _WORD
    hits = boxes.new_empty(words, stride, dtype=torch.int32)
    kept, kept_count = torch.empty_like(order), hits.new_empty(())
    kept_words = hits.new_empty(words + _SETTLED_WORDS)
    for start in range(0, count, _CHUNK):
        size, earlier = min(count - start, _CHUNK), _EARLIER_WORDS if start else 0
        lists, chunk = (order, kept, kept_count), (start, size, stride, earlier)
        programs = (earlier + cdiv(size, _WORD)) * cdiv(size, _ROWS)
        args = boxes, labels, *lists, hits, *chunk, threshold, offset, _ROWS
        launch("boxes.nms.find_hits", programs, *args, num_warps=_ROW_WARPS, **UNFUSED)
        tables = hits, kept_words
        launch(
            "boxes.nms.settle", 1, *tables, *lists, *chunk, _SETTLED_WORDS, num_warps=_SETTLE_WARPS
        )
    return kept[: int(kept_count)]
