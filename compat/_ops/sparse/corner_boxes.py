"""spconv's overlaps and suppression of boxes, on top of the ops of the boxes family.

Corners are `[boxes, 4, 2]`, in either direction. An IoU that equals the threshold suppresses.
"""

import math

import torch
from torch import Tensor

from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_floats, check_shape
from compat._ops.boxes.iou_rotated import box_iou_quadri
from compat._ops.boxes.nms import best_first, check_scored, nms
from compat.backends._shared.boxes.suppression import survivors


def corner_overlaps(
    corners: Tensor, others: Tensor, standup_iou: Tensor, least: float, as_area: bool
) -> Tensor:
    """Return each pair's IoU or shared area, and 0 where `standup_iou` is not above `least`."""
    first, second = _as_rows("box_corners", corners), _as_rows("qbox_corners", others)
    check_floats("standup_iou", standup_iou, len(first), len(second))
    overlaps = box_iou_quadri(first, second, "iof" if as_area else "iou", False)
    if as_area:
        (x1, y1), (x2, y2) = (corners[:, 2:] - corners[:, :2]).permute(1, 2, 0)  # The diagonals.
        overlaps = overlaps * (x1 * y2 - x2 * y1).abs()[:, None] / 2
    return overlaps.masked_fill(standup_iou <= least, 0)


def aligned_corner_ious(corners: Tensor, others: Tensor) -> Tensor:
    """Return the IoU of the boxes in each row."""
    first = _as_rows("box_corners", corners)
    return box_iou_quadri(first, _as_rows("qbox_corners", others, len(first)), "iou", True)


def suppress_corners(corners: Tensor, order: Tensor, standup_iou: Tensor, least: float) -> Tensor:
    """Return the rows in `order` that no earlier kept box overlaps by an IoU of `least` or more."""
    boxes = _as_rows("boxes", corners)
    order = _checked_order(order, boxes.shape[0])
    check_floats("standup_iou", standup_iou, len(boxes), len(boxes))
    ious = box_iou_quadri(boxes[order], boxes[order], "iou", False)
    hits = (ious >= least) & (ious > 0) & (standup_iou[order][:, order] > 0)
    return order[survivors(hits.triu(1))]


def suppress_upright(boxes: Tensor, order: Tensor, least: float, margin: float) -> Tensor:
    """Return the rows that `suppress_corners` would keep, for boxes that start (x1, y1, x2, y2).

    `margin` is added to every width and height.
    """
    boxes = _first_four_columns(boxes)
    order = _checked_order(order, boxes.shape[0])
    grown = boxes[order] + boxes.new_tensor([0, 0, margin, margin])
    # The op suppresses only above its threshold.
    dtype = torch.promote_types(boxes.dtype, torch.float32)
    threshold, downwards = torch.tensor([least, -math.inf], dtype=dtype, device="cpu")
    just_below = float(threshold.nextafter(downwards).clamp(min=0))
    return order[nms(grown, grown.new_zeros(grown.shape[0]), None, just_below)]


def suppress_by_score(
    boxes: Tensor, scores: Tensor, most_before: int, most_after: int, least: float, margin: float
) -> Tensor:
    """Return the rows that `suppress_upright` keeps, best first. Only a positive cap counts."""
    check_scored("boxes", boxes, 4, scores)
    best = best_first(scores)[: most_before if most_before > 0 else None]
    kept = suppress_upright(
        boxes[best], torch.arange(best.shape[0], device=best.device), least, margin
    )
    return best[kept[: most_after if most_after > 0 else None]]


def suppress_sorted_pixels(boxes: Tensor, threshold: float) -> Tensor:
    """Return the rows that stay of sorted boxes whose ends are inclusive, as pixels' are.

    Only an IoU above `threshold` suppresses.
    """
    boxes = _first_four_columns(boxes)
    return nms(boxes, boxes.new_zeros(len(boxes)), None, threshold, offset=1)


def _as_rows(name: str, corners: Tensor, count: int | str = "boxes") -> Tensor:
    check_floats(name, corners, count, 4, 2)
    return corners.flatten(1)


def _first_four_columns(boxes: Tensor) -> Tensor:
    check_floats("boxes", boxes, "boxes", "4 or more")
    if boxes.shape[1] < 4:
        raise ValueError(f"boxes must have shape [boxes, 4 or more], not {list(boxes.shape)}")
    return boxes[:, :4]


def _checked_order(order: Tensor, boxes: int) -> Tensor:
    check_shape("order", order, boxes)
    if order.dtype in (torch.uint32, torch.uint64):
        order = order.long()
    check_indices("order", order, boxes)
    return order.long()
