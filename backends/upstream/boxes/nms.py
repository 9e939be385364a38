"""Upright NMS by mmcv. Its rotated forms are left out, since its rotated IoU is often wrong."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.boxes.suppression import best_first
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu

_MOST_BOXES = 2**16  # mmcv holds a bit for each pair.
_MOST_STEPS = 16  # Of scale, each way along an axis.


@mmcv_kernel(
    "nms",
    casts="scores labels",
    on_cpu=True,
    on_npu="nms_npu",
    limits=[
        Limit(f"up to {_MOST_BOXES:,} boxes", lambda boxes: len(boxes) <= _MOST_BOXES),
        Limit("no negative threshold", lambda threshold: not threshold < 0),
    ],
    **after_triton(),
)
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    order = best_first(scores)
    boxes = boxes.detach().float()[order]
    labels = None if labels is None else labels[order]
    # A box without a finite area meets no other. mmcv would flip it, or let it suppress.
    sides = boxes[:, 2:] - boxes[:, :2]
    sides = sides + offset if offset else sides
    has_area = ((sides > 0) & (sides < torch.inf)).all(1)
    if not on_a_gpu(boxes):
        (rivals,) = has_area.nonzero(as_tuple=True)
        kept = ~has_area
        if len(rivals):
            groups = None if labels is None else labels[rivals]
            kept[rivals[_kept_in_groups(boxes[rivals], groups, threshold, offset)]] = True
        return order[kept]
    boxes = torch.where(has_area[:, None], boxes, torch.nan)  # It fails every comparison.
    if labels is not None and offset == 0 and threshold > 0:
        sides = torch.where(has_area[:, None], sides, 1)
        boxes, labels = _scaled_apart(boxes, sides, labels, threshold)
    return order[_kept_in_groups(boxes, labels, threshold, offset)]


def _kept_in_groups(boxes: Tensor, groups: Tensor | None, threshold: float, offset: int) -> Tensor:
    """Return the rising rows that stay, of boxes that come best first. A group takes one call."""
    if groups is None:
        # mmcv's sort is not stable, and on an NPU it drops scores up to 0.
        ranks = torch.arange(len(boxes), 0, -1, dtype=torch.float32, device=boxes.device)
        kept: Tensor = mmcv_extension.nms(
            contiguous_float(boxes), ranks, iou_threshold=threshold, offset=offset
        )
        return kept
    ranked, rows = groups.sort(stable=True)
    sizes = ranked.unique_consecutive(return_counts=True)[1].tolist()
    stays = torch.zeros_like(rows, dtype=torch.bool)
    for part in rows.split(sizes):
        stays.index_fill_(0, part[_kept_in_groups(boxes[part], None, threshold, offset)], True)
    return stays.nonzero()[:, 0]


def _scaled_apart(
    boxes: Tensor, sides: Tensor, labels: Tensor, threshold: float
) -> tuple[Tensor, Tensor | None]:
    """Scale each label's boxes so that they cannot suppress another's. It waits for the device.

    Shifting them apart, as mmcv does, would round them. Scaling x and y by powers of two changes
    no overlap within a label. And an IoU is at most the ratio of the two widths or heights, so
    scales that are far enough apart keep it under the threshold between labels.

    Where float32 has too few such scales, they are used again, and the second result has the
    groups that must still be kept apart.
    """
    largest = torch.linalg.vector_norm(boxes.nan_to_num(0), torch.inf)
    extremes = torch.stack([*sides.aminmax(), largest, *labels.float().aminmax()])
    shortest, longest, farthest, lowest_label, highest_label = extremes.tolist()
    least_overlap = shortest * min(threshold, 1)
    step = math.ceil(math.log2(1.01 * longest) - math.log2(least_overlap))
    # Every coordinate and area must stay among float32's normal numbers.
    bits_in_use = 2 * max(math.log2(max(longest, farthest)), -math.log2(least_overlap), 12)
    steps = min(max(int((124 - bits_in_use) / step), 0), _MOST_STEPS)
    scales = _scales(step, steps, boxes.device)
    if not labels.is_floating_point() and lowest_label >= 0 and highest_label < len(scales):
        return boxes * scales[labels.long()], None
    distinct, slots = torch.unique(labels, return_inverse=True)
    groups = slots // len(scales) if len(distinct) > len(scales) else None
    return boxes * scales[slots % len(scales)], groups


@lru_cache(maxsize=64)
def _scales(step: int, steps: int, device: torch.device) -> Tensor:
    """Return factors for (x1, y1, x2, y2) that move no side or area by more than `steps`."""
    moves = range(-steps, steps + 1)
    pairs = [(x, y) for x in moves for y in moves if abs(x + y) <= steps]
    factors = [[2.0 ** (step * x), 2.0 ** (step * y)] * 2 for x, y in pairs]
    return torch.tensor(factors, dtype=torch.float32, device=device)
