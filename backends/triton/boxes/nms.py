"""NMS in two launches for each chunk of boxes: all pairs at once, then the choice among them.

A chunk's table has a bit for each pair, so it takes 10 MiB at most, for any number of boxes. The
one wait is for the length of the result.
"""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.boxes.nms import fake_kept
from compat.backends._shared.boxes.suppression import best_first
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import UNFUSED, cannot_run

_CHUNK = 8192
_WORD = 32
# The boxes that earlier chunks kept are spread over this many words, and so programs.
_EARLIER_WORDS = 64
_ROWS, _ROW_WARPS = 128, 4
_SETTLED_WORDS, _SETTLE_WARPS = 16, 16


@backend.kernel("nms", casts="scores labels", declines=cannot_run)
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int | None
) -> Tensor:
    if labels is not None:
        labels = labels.detach().double() if labels.is_floating_point() else labels.long()
    return _nms(boxes.detach().float(), widen(scores.detach()), labels, threshold, offset)


@backend.kernel("nms_rotated", casts="scores labels", declines=cannot_run)
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return nms(boxes, scores, labels, threshold, None)


@library_op("triton_nms", fake=fake_kept)
def _nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int | None
) -> Tensor:
    """Return the rows that are kept. An `offset` of `None` means that the boxes are rotated."""
    order, count = best_first(scores), boxes.shape[0]
    if count == 0:
        return order
    boxes = boxes.contiguous()
    labels = None if labels is None else labels.contiguous()
    own_words = cdiv(min(count, _CHUNK), _WORD)
    words = own_words + (_EARLIER_WORDS if count > _CHUNK else 0)
    stride = own_words * _WORD
    hits = boxes.new_empty(words, stride, dtype=torch.int32)
    kept, kept_count = torch.empty_like(order), hits.new_empty(())
    kept_words = hits.new_empty(words + _SETTLED_WORDS)
    for start in range(0, count, _CHUNK):
        size = min(count - start, _CHUNK)
        earlier = _EARLIER_WORDS if start else 0
        lists = order, kept, kept_count
        chunk = start, size, stride, earlier
        programs = (earlier + cdiv(size, _WORD)) * cdiv(size, _ROWS)
        args = boxes, labels, *lists, hits, *chunk, threshold, offset, _ROWS
        launch("boxes.nms.find_hits", programs, *args, num_warps=_ROW_WARPS, **UNFUSED)
        tables = hits, kept_words
        launch(
            "boxes.nms.settle", 1, *tables, *lists, *chunk, _SETTLED_WORDS, num_warps=_SETTLE_WARPS
        )
    return kept[: int(kept_count)]
