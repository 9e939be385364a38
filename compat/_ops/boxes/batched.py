"""The overlaps of batches of rotated boxes, whose angles are in degrees from +x towards +y."""

import math

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._base.precision import widen
from compat._ops._checks.tensors import check_floats
from compat._ops.boxes.iou_rotated import box_iou_rotated, rotated_intersections
from compat._ops.boxes.layouts import centred
from compat.backends.onnx._steps import reshaped

_NAMES = "boxes", "query_boxes"


def batched_overlaps(
    first: Tensor, second: Tensor, by_corners: bool, mode: str, aligned: bool = False
) -> Tensor:
    """Return each sample's "iou", "iof" or shared "area", as `[batch, boxes, others]`.

    Both sets are `[batch, boxes, 5]` of (cx, cy, w, h, degrees), or with `by_corners` of (x1, y1,
    x2, y2, degrees). If `aligned`, only matching rows meet, and the result is `[batch, boxes]`.
    """
    check_floats(_NAMES[0], first, "batch", "boxes", 5)
    check_floats(_NAMES[1], second, first.shape[0], first.shape[1] if aligned else "others", 5)
    shape = first.shape[:2] if aligned else (*first.shape[:2], second.shape[1])
    if is_exporting_to_onnx():  # A loop over the samples would fix their number.
        pairs = (first, second) if aligned else (first[:, :, None], second[:, None])
        rows, others = (_in_radians(x.expand(*shape, 5).flatten(0, -2), by_corners) for x in pairs)
        shares = box_iou_rotated(rows, others, "iof" if mode == "area" else mode, True)
        found = shares * rows[:, 2] * rows[:, 3] if mode == "area" else shares
        return reshaped(found, shape).to(first.dtype)
    results = first.new_empty(shape)
    for sample, sets in enumerate(zip(first, second, strict=True)):
        rows, others = (_in_radians(boxes, by_corners) for boxes in sets)
        if mode == "area":
            results[sample] = rotated_intersections(rows, others, _NAMES)
        else:
            results[sample] = box_iou_rotated(rows, others, mode, aligned, names=_NAMES)
    return results


def _in_radians(boxes: Tensor, by_corners: bool) -> Tensor:
    boxes = centred("boxes", boxes) if by_corners else widen(boxes)
    return torch.cat([boxes[:, :4], boxes[:, 4:] * math.radians(1)], 1)
