"""Non-maximum suppression (NMS), which drops the boxes that overlap a box with a better score.

Of equal scores, the box with the lower index counts as the better.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_shape, check_tensor
from compat._ops._joining import join
from compat._ops.boxes import nms as ops
from compat._ops.boxes.layouts import apart_by_label, check_boxes
from compat.mmcv.ops._function import Function, is_altered
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._symbolics import one_node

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
_SOFT_METHODS = ("naive", "linear", "gaussian")
_takes_old_keyword = renamed_keywords(iou_thr="iou_threshold")


def _as_tensor(name: str, value: _Array) -> Tensor:
    """Return a tensor as it is, or a NumPy array copied into one, and refuse anything else."""
    if not isinstance(value, Tensor) and hasattr(value, "__array_interface__"):
        value = torch.from_numpy(value.copy())  # torch refuses negative strides.
    check_tensor(name, value)
    tensor: Tensor = value
    return tensor


def _detections(boxes: Tensor, keep: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the kept boxes with their scores as a last column, and `keep` itself."""
    return join([boxes.index_select(0, keep), scores.unsqueeze(1)], 1), keep


def _suppress_arrays(
    suppress: Callable[..., _Kept], boxes: _Array, scores: _Array, *options: Any
) -> tuple[_Array, _Array]:
    """Run `suppress` without labels, and return NumPy arrays if `boxes` is one."""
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
    """Return the indices and scores of the upright boxes that survive within each label."""
    if is_altered(NMSop):
        apart = boxes if labels is None else apart_by_label(boxes, labels)
        keep = NMSop.apply(apart, scores, iou_threshold, offset, score_threshold, max_num)
    else:
        keep = _at_most(
            max_num, ops.nms(boxes, scores, labels, iou_threshold, offset, score_threshold)
        )
    return keep, scores.index_select(0, keep)


def _at_most(max_num: int, keep: Tensor) -> Tensor:
    return keep[:max_num] if max_num > 0 else keep


def _suppress_softly(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> _Kept:
    """Return the indices and lowered scores of the upright boxes that survive within each label."""
    if not is_altered(SoftNMSop):
        return ops.soft_nms(boxes, scores, labels, iou_threshold, sigma, min_score, method, offset)
    check_choice("method", method, _SOFT_METHODS)
    apart = boxes if labels is None else apart_by_label(boxes, labels)
    options = iou_threshold, sigma, min_score, _SOFT_METHODS.index(method), offset
    dets, keep = SoftNMSop.apply(apart, scores, *options)
    return keep, dets[: keep.shape[0], 4]


def _suppress_rotated(
    dets: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
) -> _Kept:
    """Return the indices and scores of the rotated boxes that survive within each label."""
    keep = ops.nms_rotated(dets, scores, labels, iou_threshold, clockwise, "dets")
    return keep, scores.index_select(0, keep)


def _suppress_quadrilaterals(
    dets: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float
) -> _Kept:
    """Return the indices and scores of the quadrilaterals that survive within each label."""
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
    """Keep each upright box, from the best score down, unless a kept one overlaps it too much.

    Args:
        boxes: `[boxes, 4]`, each `(x1, y1, x2, y2)`, as a tensor or a NumPy array.
        scores: `[boxes]`, as a tensor or a NumPy array. Of equal scores, the lower index counts as
            the better.
        iou_threshold: A box is dropped if its intersection over union with a better, kept box is
            above this. The old keyword `iou_thr` works too, with a warning.
        offset: 0 or 1, added to every width and height. Use 1 where `(x2, y2)` is the last pixel
            inside the box.
        score_threshold: If it is positive, only boxes with a higher score take part.
        max_num: If it is positive, the most boxes to return.

    Returns:
        The kept boxes with their scores as a last column, `[kept, 5]`, and their indices, `[kept]`
        in int64. Both come best first, and are NumPy arrays if `boxes` is one.
    """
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
    """Lower the scores of the upright boxes that better ones overlap, and drop the lowest.

    The best remaining box is kept, and multiplies each other remaining score by a factor that
    depends on their intersection over union, `iou`. That repeats until no box remains. The factors
    are constants to autograd.

    Args:
        boxes: `[boxes, 4]`, as for `nms`.
        scores: `[boxes]`, as for `nms`. They are left unchanged.
        iou_threshold: The least `iou` at which `"linear"` and `"naive"` lower a score. The old
            keyword `iou_thr` works too, with a warning.
        sigma: The width of the `"gaussian"` factor.
        min_score: A box is dropped once its score is below this.
        method: `"linear"` for a factor of `1 - iou`, `"naive"` for 0, or `"gaussian"` for
            `exp(-iou**2 / sigma)` at any overlap.
        offset: 0 or 1, as for `nms`.

    Returns:
        The kept boxes with their lowered scores as a last column, `[kept, 5]`, and their indices,
        `[kept]` in int64. Both are sorted by falling lowered score, and are NumPy arrays if `boxes`
        is one.
    """
    return _suppress_arrays(
        _suppress_softly, boxes, scores, iou_threshold, sigma, min_score, method, offset
    )


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Keep each rotated box, from the best score down, unless a kept one overlaps it too much.

    A box that is not finite neither suppresses nor is suppressed.

    Args:
        dets: `[boxes, 5]`, each `(cx, cy, w, h, angle)`, with the angle in radians.
        scores: `[boxes]`. Of equal scores, the lower index counts as the better.
        iou_threshold: A box is dropped if its intersection over union with a better, kept box is
            above this.
        labels: Each box's class, `[boxes]`, or `None` for one class. Boxes of different classes
            never suppress each other.
        clockwise: Whether a positive angle turns a box from +x towards +y, which looks clockwise in
            an image. Otherwise it turns towards -y.

    Returns:
        The kept boxes with their scores as a last column, `[kept, 6]`, and their indices, `[kept]`
        in int64. Both come best first.
    """
    return _detections(dets, *_suppress_rotated(dets, scores, labels, iou_threshold, clockwise))


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Keep each quadrilateral, from the best score down, unless a kept one overlaps it too much.

    Args:
        dets: `[boxes, 8]`, each `(x1, y1, ..., x4, y4)`. The corners follow the outline, in either
            direction.
        scores: `[boxes]`, as for `nms_rotated`.
        iou_threshold: The largest overlap that is allowed, as for `nms_rotated`.
        labels: Each quadrilateral's class, or `None`, as for `nms_rotated`.

    Returns:
        The kept quadrilaterals with their scores as a last column, `[kept, 9]`, and their indices,
        `[kept]` in int64. Both come best first.
    """
    return _detections(dets, *_suppress_quadrilaterals(dets, scores, labels, iou_threshold))


_SUPPRESSION_BY_TYPE: dict[str, Callable[..., _Kept]] = {
    "nms": _takes_old_keyword(_suppress_upright),
    "soft_nms": _takes_old_keyword(_suppress_softly),
    "nms_rotated": _takes_old_keyword(_suppress_rotated),
    "nms_quadri": _takes_old_keyword(_suppress_quadrilaterals),
}


def _label_by_label(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., _Kept]:
    """Wrap a caller's NMS function, which takes no labels, so that it runs once for each label."""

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
    """Run non-maximum suppression within each class, so that no box suppresses another class's.

    Args:
        boxes: `[boxes, columns]`, in the layout of the chosen type of suppression.
        scores: `[boxes]`. Of equal scores, the lower index counts as the better.
        idxs: `[boxes]`, each box's class, or any other number that groups the boxes.
        nms_cfg: The type of suppression and its keyword arguments, or `None` to keep every box and
            only sort them. `type` is `"nms"` (the default), `"soft_nms"`, `"nms_rotated"`,
            `"nms_quadri"`, or a function that is called like `nms`. A positive `max_num` limits the
            result over all classes, `class_agnostic` overrides the argument, and `split_thr` is
            ignored.
        class_agnostic: Whether to ignore `idxs`, and treat all the boxes as one class.

    Returns:
        The kept boxes with their scores as a last column, `[kept, columns + 1]`, and their indices,
        `[kept]` in int64. Both come best first, over all classes.

    Raises:
        ValueError: If `type` is neither a function nor one of those names.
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
    """Group upright boxes under the box that suppresses them in non-maximum suppression.

    Args:
        dets: `[boxes, 5]`, each `(x1, y1, x2, y2, score)`, as a tensor or a NumPy array.
        iou_threshold: A box joins the best kept box with which its intersection over union is at
            least this. Unlike in `nms`, an overlap at the threshold counts.

    Returns:
        A list with a group for each kept box, best first. A group holds int64 indices, that of the
        kept box and then those that it suppresses, best first. Groups are NumPy arrays if `dets` is
        one.
    """
    tensor = _as_tensor("dets", dets)
    if tensor.shape[:1] == (0,):
        return []
    check_boxes("dets", tensor, 5)
    rows, sizes = ops.nms_match(tensor[:, :4], tensor[:, 4], iou_threshold)
    groups = list(rows.split(sizes.tolist()))
    return groups if isinstance(dets, Tensor) else [group.numpy() for group in groups]


class NMSop(Function):
    """The autograd function whose `apply` runs `nms` and returns only the indices."""

    @staticmethod
    def apply(
        bboxes: Tensor,
        scores: Tensor,
        iou_threshold: float,
        offset: int,
        score_threshold: float,
        max_num: int,
    ) -> Tensor:
        """Return the int64 indices, `[kept]`, that `nms` gives for the same tensors and options."""
        return _at_most(
            max_num, ops.nms(bboxes, scores, None, iou_threshold, offset, score_threshold)
        )


class SoftNMSop(Function):
    """The autograd function whose `apply` runs `soft_nms`, with a number for its method."""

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
        """Return what `soft_nms` does, with `method` 0 for naive, 1 for linear, 2 for Gaussian."""
        check_choice("method", method, (0, 1, 2))
        options = iou_threshold, sigma, min_score, _SOFT_METHODS[method], offset
        return _suppress_arrays(ops.soft_nms, boxes, scores, *options)

    symbolic = one_node(
        "mmcv::SoftNonMaxSuppression",
        apply,
        "iou_threshold_f sigma_f min_score_f method_i offset_i",
        outputs=2,
    )
