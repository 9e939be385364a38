"""Picks a driving model's final detections: by range and confidence, and then by suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._base.precision import widen
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_floats, check_same_device, check_shape
from compat._ops.boxes.distance_nms import nms_by_projection, suppress
from compat._ops.boxes.iou_rotated import rotated_intersections
from compat._ops.boxes.layouts import footprints
from compat.backends._shared.boxes.suppression import best_first

_BY_UNION, _BY_KEPT_AREA, _BY_PROJECTION = range(3)
_LAST_VEHICLE = 4
# With `delete_small`, a vehicle's rank blends its score with the log of its area, over that of 25.
_SCORE_SHARE, _LOG_OF_LARGE_AREA = 0.8, 3.218876
_NO_AREA = 1e-14


@dataclass(frozen=True)
class Selection:
    """The settings of `select_detections`, which `NmsRotatedDistModel` describes."""

    nms_type: int = _BY_PROJECTION
    iou_threshold: float = 0.2
    max_num_output: int = 20
    vcs_range: Sequence[float] = (-50, -50, 150, 50)
    class_confidences: Sequence[float] = (0,) * 19
    category: int = 0
    with_nms_labels: Sequence[int] | None = None
    task_type: int = 1
    delete_small: int = 0


def select_detections(
    boxes: Tensor, scores: Tensor, labels: Tensor, queries: Tensor | None, selection: Selection
) -> tuple[Tensor, ...]:
    """Return the kept rows of the boxes, the scores, the labels as int32, and any queries.

    `boxes` is `[batch, boxes, 7 or more]`, and `queries` is `[batch, boxes, channels]`. `scores`
    and `labels` are `[batch, boxes]`, perhaps with a last axis of 1. All may lack the batch axis.
    A batch of several samples is padded with zeros, and its counts `[batch, 1]` come last.
    """
    check_choice("nms_type", selection.nms_type, range(3))
    most = whole_number("max_num_output", selection.max_num_output, 0)
    tensors = [boxes, scores, labels.int(), *([] if queries is None else [queries])]
    if boxes.dim() == 2:
        batched = None if queries is None else queries[None]
        results = select_detections(boxes[None], scores[None], labels[None], batched, selection)
        return tuple(result[0] for result in results)
    check_floats("bboxes", boxes, "batch", "boxes", "columns")
    check_floats("scores", scores, *boxes.shape[:2], *[1] * (scores.dim() == 3))
    check_shape("labels", labels, *scores.shape)
    if queries is not None:
        check_shape("pred_queries", queries, *boxes.shape[:2], "channels")
    check_same_device(bboxes=boxes, scores=scores, labels=labels, pred_queries=queries)

    samples = zip(boxes.detach(), scores.detach().flatten(1), tensors[2].flatten(1), strict=True)
    kept = [_kept_rows(*sample, selection)[:most] for sample in samples]
    if len(kept) == 1:
        return tuple(tensor[:, kept[0]] for tensor in tensors)
    refuse_onnx("selection of detections in a batch of several samples")
    counts = tensors[2].new_tensor([len(rows) for rows in kept])[:, None]
    return *(_padded(tensor, kept, most) for tensor in tensors), counts


def _padded(tensor: Tensor, kept: list[Tensor], most: int) -> Tensor:
    result = tensor.new_zeros(len(tensor), most, *tensor.shape[2:])
    for sample, rows in enumerate(kept):
        result[sample, : len(rows)] = tensor[sample, rows]
    return result


def _kept_rows(boxes: Tensor, scores: Tensor, labels: Tensor, selection: Selection) -> Tensor:
    flat, ranks = widen(footprints("bboxes", boxes[:, :7])), widen(scores)
    classes = len(selection.class_confidences)
    # A label that has no confidence gets a bar that nothing reaches.
    bars = pad(ranks.new_tensor(selection.class_confidences), (1, 1), value=torch.nan)
    low, high = flat.new_tensor(selection.vcs_range).view(2, 2)
    valid = ((flat[:, :2] >= low) & (flat[:, :2] <= high)).all(1)
    valid = valid & (ranks >= bars[labels.long().clamp(-1, classes) + 1])
    if selection.task_type == 0:
        labels = labels.clamp(min=_LAST_VEHICLE)
    if selection.delete_small == 1:
        sizes = (flat[:, 2] * flat[:, 3]).log() / _LOG_OF_LARGE_AREA
        blended = _SCORE_SHARE * ranks + (1 - _SCORE_SHARE) * sizes
        ranks = torch.where(labels == _LAST_VEHICLE, blended, ranks)

    def survivors(wanted: Tensor, suppressed: bool) -> Tensor:
        rows = wanted.nonzero()[:, 0]
        if not suppressed:
            return rows[best_first(ranks[rows])]
        return rows[_suppressed(flat[rows], ranks[rows], selection)]

    if selection.category != 1:
        return survivors(valid & (ranks > 0), True)
    named = selection.with_nms_labels
    present = (
        range(max(classes, _LAST_VEHICLE + 1))
        if is_exporting_to_onnx()
        else sorted(set(labels[valid].tolist()))
    )
    by_class = [
        survivors(valid & (labels == label), named is None or label in named) for label in present
    ]
    return torch.cat([labels[:0].long(), *by_class])


def _suppressed(flat: Tensor, ranks: Tensor, selection: Selection) -> Tensor:
    if selection.nms_type == _BY_PROJECTION:
        return nms_by_projection(flat, ranks, selection.iou_threshold)

    def overlaps(first: Tensor, second: Tensor) -> Tensor:
        shared = rotated_intersections(first, second, ("bboxes", "bboxes"))
        own, other = first[:, None, 2:4].prod(2), second[:, 2:4].prod(1)
        whole = own if selection.nms_type == _BY_KEPT_AREA else own + other - shared
        smaller = torch.minimum(own, other)
        share = shared / (smaller if selection.delete_small == 1 else whole)
        # mx_driving first asks whether the boxes would meet if neither were turned.
        gaps = (first[:, None, :2] - second[:, :2]).abs()
        near = (gaps <= (first[:, None, 2:4] + second[:, 2:4]) / 2).all(2)
        return share.masked_fill(~near | (smaller < _NO_AREA), 0) > selection.iou_threshold

    return suppress(flat, ranks, overlaps)
