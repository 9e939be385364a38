"""Overlaps and suppression of rotated boxes. The vendor gets only the pairs that are near.

Its `box_iou_rotated` is a port of mmcv's, and as wrong where two sides lie on one line.
"""

import torch
from torch import Tensor

from compat.backends._shared.layout import joined
from compat.backends._shared.points.pairs import chunks
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.boxes._shared_areas import CALL, area, shared_areas


def _paired(first: Tensor, second: Tensor, mode: str) -> Tensor:
    """Of matching rows of finite boxes, with 5 columns or with 7."""
    a, b = _footprints(first), _footprints(second)
    shared, a_size, b_size = shared_areas(a, b), area(a), area(b)
    if first.shape[1] == 7:
        rise, low, high = second[:, 2] - first[:, 2], first[:, 5] / 2, second[:, 5] / 2
        shared = shared * (low.minimum(rise + high) - (-low).maximum(rise - high)).clamp(min=0)
        a_size, b_size = a_size * first[:, 5].clamp(min=0), b_size * second[:, 5].clamp(min=0)
    if mode == "intersection":
        return shared
    whole = a_size + b_size - shared if mode == "iou" else a_size
    return shared / whole.masked_fill(whole <= 0, 1)


def _footprints(boxes: Tensor) -> Tensor:
    sides = boxes[:, 3:5] if boxes.shape[1] == 7 else boxes[:, 2:4]
    return torch.cat([boxes[:, :2], sides.clamp(min=0), boxes[:, -1:]], 1)


def overlap_table(first: Tensor, second: Tensor, mode: str, wanted: Tensor) -> Tensor:
    """The `wanted` pairs of finite boxes, and 0 for the rest."""
    a, b = _footprints(first.detach()), _footprints(second.detach())
    reach = a[:, 2:4].norm(dim=1)[:, None] + b[:, 2:4].norm(dim=1)
    squares = (a[:, None, 0] - b[:, 0]).square_() + (a[:, None, 1] - b[:, 1]).square_()
    rows, columns = (wanted & (4 * squares <= reach.square_())).nonzero(as_tuple=True)
    first, second = first.index_select(0, rows), second.index_select(0, columns)
    values = _paired(first, second, mode) if len(rows) else first[:, 0] + second[:, 0]
    return torch.zeros_like(squares).index_put((rows, columns), values)


def zero_the_broken(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes with zeros for those that are not finite, and flags of the others."""
    finite = boxes.isfinite().all(1)
    return torch.where(finite[:, None], boxes.float(), 0), finite


@backend.kernel(
    "box_iou_rotated",
    needs=mx_driving,
    declines=declines_without(CALL),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR],
)
@on_its_device
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    (a, a_finite), (b, b_finite) = zero_the_broken(first), zero_the_broken(second)
    finite = (a_finite if aligned else a_finite[:, None]) & b_finite
    if aligned:
        overlaps = _paired(a, b, mode)
    else:
        parts = chunks(len(a), len(b), a.device)
        overlaps = joined([overlap_table(a[part], b, mode, finite[part]) for part in parts], 0)
    return torch.where(finite, overlaps, torch.nan).to(first.dtype)


@backend.kernel(
    "box_iou_3d",
    needs=mx_driving,
    declines=declines_without(CALL),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR],
)
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return box_iou_rotated(first, second, "iou", aligned)
