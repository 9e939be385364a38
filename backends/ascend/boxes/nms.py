"""Rotated NMS: our own suppression, a block of boxes at a time, over mx_driving's overlaps."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.boxes.suppression import best_first, survivors
from compat.backends._shared.layout import joined
from compat.backends._shared.points.pairs import chunks
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.boxes._overlaps import overlap_table, zero_non_finite
from compat.backends.ascend.boxes._shared_areas import OVERLAP_CALL

_BLOCK = 1024


@backend.kernel(
    "nms_rotated",
    needs=mx_driving,
    declines=declines_without(OVERLAP_CALL),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        # Boxes that only touch could exceed a lower one.
        Limit("a threshold of 2^-12 or more", lambda threshold: not threshold < 2**-12),
    ],
)
@on_its_device
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    boxes, _ = zero_non_finite(boxes.detach())
    waiting = best_first(scores)
    kept = []

    def hits(rows: Tensor, columns: Tensor, wanted: Tensor) -> Tensor:
        if labels is not None:
            wanted = wanted & (labels[rows, None] == labels[columns])
        return overlap_table(boxes[rows], boxes[columns], "iou", wanted) > threshold

    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        ranks = torch.arange(len(block), device=block.device)
        kept.append(block[survivors(hits(block, block, ranks[:, None] < ranks))])
        strips = [waiting[part] for part in chunks(len(waiting), _BLOCK, waiting.device)]
        left = [strip[~hits(kept[-1], strip, strip >= 0).any(0)] for strip in strips]
        waiting = joined(left, 0) if left else waiting
    return joined(kept, 0)
