"""Overlaps of rotated boxes. The vendor is given only the pairs that are near.

Its `box_iou_rotated` is not used: it is a port of mmcv's, and as wrong where two sides lie on one
line.
"""

import torch
from torch import Tensor

from compat.backends._shared.boxes.polygons import at_least_zero
from compat.backends._shared.boxes.shapes import ratio, shared_height
from compat.backends.ascend.boxes._shared_areas import area, shared_areas


def overlaps_of_pairs(first: Tensor, second: Tensor, mode: str) -> Tensor:
    """Return the overlaps of matching rows of finite boxes, which have 5 columns or 7."""
    a, b = _footprints(first), _footprints(second)
    shared, a_size, b_size = shared_areas(a, b), area(a), area(b)
    if first.shape[1] == 7:
        shared = shared * shared_height(first, second)
        a_size, b_size = a_size * at_least_zero(first[:, 5]), b_size * at_least_zero(second[:, 5])
    return ratio(shared, a_size, b_size, mode)


def _footprints(boxes: Tensor) -> Tensor:
    """Return the boxes as seen from above, (cx, cy, w, h, radians), with no negative side."""
    sides = boxes[:, 3:5] if boxes.shape[1] == 7 else boxes[:, 2:4]
    return torch.cat([boxes[:, :2], at_least_zero(sides), boxes[:, -1:]], 1)


def overlap_table(first: Tensor, second: Tensor, mode: str, wanted: Tensor) -> Tensor:
    """Return a table of the `wanted` pairs' overlaps, with 0 for the rest. It waits for the NPU."""
    a, b = _footprints(first.detach()), _footprints(second.detach())
    reach = a[:, 2:4].norm(dim=1)[:, None] + b[:, 2:4].norm(dim=1)
    squares = (a[:, None, 0] - b[:, 0]).square_() + (a[:, None, 1] - b[:, 1]).square_()
    rows, columns = (wanted & (4 * squares <= reach.square_())).nonzero(as_tuple=True)
    first, second = first.index_select(0, rows), second.index_select(0, columns)
    values = overlaps_of_pairs(first, second, mode) if len(rows) else first[:, 0] + second[:, 0]
    return torch.zeros_like(squares).index_put((rows, columns), values)


def zero_non_finite(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return float32 boxes with zeros for those that are not finite, and flags of the others."""
    finite = boxes.isfinite().all(1)
    return torch.where(finite[:, None], boxes.float(), 0), finite
