"""Non-maximum suppression. Results are the kept boxes with a score column, and their rows."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_shape, check_tensor
from compat._ops._joining import join
from compat._ops.boxes import nms as ops
from compat._ops.boxes.layouts import check_boxes
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords

__all__ = [
    "NMSop",
    "SoftNMSop",
    "batched_nms",
    "nms",
    "nms_match",
    "nms_quadri",
    "nms_rotated",
    "soft_nms",
]

_Array = Any  # A tensor or a NumPy array; NumPy need not be installed.
_Kept = tuple[Tensor, Tensor]  # Rows, and their scores.
_takes_old_keyword = renamed_keywords(iou_thr="iou_threshold")


def _as_tensor(name: str, value: _Array) -> Tensor:
    if not isinstance(value, Tensor) and hasattr(value, "__array_interface__"):
        value = torch.from_numpy(value.copy())  # torch refuses negative strides.
    check_tensor(name, value)
    tensor: Tensor = value
    return tensor


def _detections(boxes: Tensor, keep: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    return join([boxes.index_select(0, keep), scores.unsqueeze(1)], 1), keep


def _suppress_arrays(
    suppress: Callable[..., _Kept], boxes: _Array, scores: _Array, *options: Any
) -> tuple[_Array, _Array]:
    tensor = _as_tensor("boxes", boxes)
    keep, kept_scores = suppress(tensor, _as_tensor("scores", scores), None, *options)
    dets, keep = _detections(tensor, keep, kept_scores)
    if isinstance(boxes, Tensor):
        return dets, keep
    return dets.detach().numpy(), keep.numpy()


def _suppress_upright(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> _Kept:
    keep = ops.nms(boxes, scores, labels, iou_threshold, offset, score_threshold)
    keep = keep[:max_num] if max_num > 0 else keep
    return keep, scores.index_select(0, keep)


def _suppress_rotated(
    dets: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
) -> _Kept:
    keep = ops.nms_rotated(dets, scores, labels, iou_threshold, clockwise, "dets")
    return keep, scores.index_select(0, keep)


def _suppress_quadrilaterals(
    dets: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float
) -> _Kept:
    keep = ops.nms_quadri(dets, scores, labels, iou_threshold)
    return keep, scores.index_select(0, keep)


@_takes_old_keyword
def nms(
    boxes: _Array,
    scores: _Array,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> tuple[_Array, _Array]:
    """Of (x1, y1, x2, y2). NumPy boxes give NumPy results."""
    return _suppress_arrays(
        _suppress_upright, boxes, scores, iou_threshold, offset, score_threshold, max_num
    )


@_takes_old_keyword
def soft_nms(
    boxes: _Array,
    scores: _Array,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[_Array, _Array]:
    """Lower the scores of overlapped boxes, and drop those below `min_score`."""
    return _suppress_arrays(
        ops.soft_nms, boxes, scores, iou_threshold, sigma, min_score, method, offset
    )


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Of (cx, cy, w, h, radians)."""
    return _detections(dets, *_suppress_rotated(dets, scores, labels, iou_threshold, clockwise))


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Of four corners (x, y)."""
    return _detections(dets, *_suppress_quadrilaterals(dets, scores, labels, iou_threshold))


_SUPPRESSION_BY_TYPE: dict[str, Callable[..., _Kept]] = {
    "nms": _takes_old_keyword(_suppress_upright),
    "soft_nms": _takes_old_keyword(ops.soft_nms),
    "nms_rotated": _takes_old_keyword(_suppress_rotated),
    "nms_quadri": _takes_old_keyword(_suppress_quadrilaterals),
}


def _label_by_label(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., _Kept]:
    """The caller's own NMS takes no labels."""

    def suppress(boxes: Tensor, scores: Tensor, labels: Tensor | None, **options: Any) -> _Kept:
        rows = torch.arange(len(boxes), device=boxes.device)
        groups = [rows] if labels is None else [rows[labels == one] for one in labels.unique()]
        kept, new_scores = [rows[:0]], [scores[:0]]
        for group in groups:
            dets, keep = function(boxes[group], scores[group], **options)
            kept.append(group[keep])
            new_scores.append(dets[:, -1])
        keep, by_row = torch.cat(kept).sort()
        scores = join(new_scores)[by_row]
        order = ops.best_first(scores)
        return keep[order], scores[order]

    return suppress


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """NMS within each value of `idxs`.

    `nms_cfg` holds `type`, which is a name or a function, and its arguments. `None` only sorts.
    """
    check_shape("boxes", boxes, "boxes", "columns")
    ops.check_scored("boxes", boxes, boxes.shape[1], scores)
    if nms_cfg is None:
        order = ops.best_first(scores)
        return _detections(boxes, order, scores[order])

    options = dict(nms_cfg)
    options.pop("split_thr", None)  # It bounds mmcv's memory; ours is bounded at any size.
    kind = options.pop("type", "nms")
    max_num = options.pop("max_num", -1)
    labels = None
    if not options.pop("class_agnostic", class_agnostic):
        check_shape("idxs", idxs, boxes.shape[0])
        labels = idxs.to(boxes.device)
    if callable(kind):
        suppress = _label_by_label(kind)
    elif kind in _SUPPRESSION_BY_TYPE:
        suppress = _SUPPRESSION_BY_TYPE[kind]
    else:
        raise ValueError(
            f"nms_cfg's type must be one of {list(_SUPPRESSION_BY_TYPE)}, not {kind!r}"
        )
    keep, scores = suppress(boxes, scores, labels, **options)
    if max_num > 0:
        keep, scores = keep[:max_num], scores[:max_num]
    return _detections(boxes, keep, scores)


def nms_match(dets: _Array, iou_threshold: float) -> list[_Array]:
    """For each kept row of (x1, y1, x2, y2, score): that row, then the rows it suppresses."""
    tensor = _as_tensor("dets", dets)
    if tensor.shape[:1] == (0,):
        return []
    check_boxes("dets", tensor, 5)
    rows, sizes = ops.nms_match(tensor[:, :4], tensor[:, 4], iou_threshold)
    groups = list(rows.split(sizes.tolist()))
    return groups if isinstance(dets, Tensor) else [group.numpy() for group in groups]


class NMSop(Function):
    @staticmethod
    def apply(
        bboxes: Tensor,
        scores: Tensor,
        iou_threshold: float,
        offset: int,
        score_threshold: float,
        max_num: int,
    ) -> Tensor:
        keep, _ = _suppress_upright(
            bboxes, scores, None, iou_threshold, offset, score_threshold, max_num
        )
        return keep


class SoftNMSop(Function):
    @staticmethod
    def apply(
        boxes: Tensor,
        scores: Tensor,
        iou_threshold: float,
        sigma: float,
        min_score: float,
        method: int,
        offset: int,
    ) -> tuple[Tensor, Tensor]:
        check_choice("method", method, (0, 1, 2))
        name = ("naive", "linear", "gaussian")[method]
        return soft_nms(boxes, scores, iou_threshold, sigma, min_score, name, offset)
