"""Overlaps and suppression of rotated boxes. The vendor gets only the pairs that are near.

Its `box_iou_rotated` is a port of mmcv's, and as wrong where two sides lie on one line.
"""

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
from compat.backends.ascend.boxes._shared_areas import CALL
from compat.backends.ascend.boxes.iou_rotated import overlap_table, zero_the_broken

_BLOCK = 1024


@backend.kernel(
    "nms_rotated",
    needs=mx_driving,
    declines=declines_without(CALL),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        # Boxes that only touch could exceed a lower one.
        Limit("a threshold of 2^-12 or more", lambda threshold: not threshold < 2**-12),
    ],
)
@on_its_device
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    boxes, _ = zero_the_broken(boxes.detach())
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
