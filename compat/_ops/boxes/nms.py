"""Non-maximum suppression.

`scores` is floating `[boxes]`, and `labels` is `[boxes]` or `None`. Boxes with different labels
never suppress each other. Results are int64 rows, best first, and of equal scores the lower row is
the better. `name` is what errors call the boxes.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.errors import BadValueError
from compat._base.precision import widen
from compat._ops._checks.limits import MAX_SUPPRESSED_BOXES, check_product
from compat._ops._checks.tensors import check_floats, check_same_device, check_shape
from compat._ops.boxes._close_calls import (
    is_close_quadrilateral_call,
    is_close_rotated_call,
    is_close_upright_call,
)
from compat._ops.boxes.layouts import check_boxes, check_offset, draw_boxes, mirror_angles
from compat.backends._shared.boxes.suppression import best_first as best_first
from compat.dispatch import Draw, Form, Op, Samples


def _sample(
    count: int, columns: int, labelled: bool | None, *options: Any
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        boxes = draw_boxes(draw, count, columns, grad=False)
        scores = draw.floats(draw.raw_normal(count).sigmoid(), grad=False)
        if labelled is None:  # The op takes no labels.
            return boxes, scores, *options
        labels = draw.integers(3, count) if labelled else None
        return boxes, scores, labels, *options

    return make


def _samples(columns: int) -> Samples:
    return {
        "plain": _sample(12, columns, False, 0.41),
        "empty": _sample(0, columns, False, 0.41),
        "labelled": _sample(20, columns, True, 0.29),
    }


def check_scored(
    name: str, boxes: Tensor, columns: int, scores: Tensor, labels: Tensor | None = None
) -> None:
    """Check boxes `[boxes, columns]`, with a score and perhaps a label for each."""
    check_boxes(name, boxes, columns)
    check_product("NMS", (boxes.shape[0],), "boxes", MAX_SUPPRESSED_BOXES)
    check_floats("scores", scores, boxes.shape[0])
    if labels is not None:
        check_shape("labels", labels, boxes.shape[0])
    check_same_device(**{name: boxes}, scores=scores, labels=labels)


def _number(name: str, value: float) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, not {value!r}") from None
    if math.isnan(number):
        raise ValueError(f"{name} must not be NaN")
    return number


_nms = Op[Tensor](
    "nms",
    Form(
        "boxes[rows Columns] scores[rows] labels[rows]",
        positions="boxes",
        close_call=is_close_upright_call,
    ),
)
_nms_rotated = Op[Tensor](
    "nms_rotated",
    Form(
        "boxes[rows Columns] scores[rows] labels[rows]",
        positions="boxes",
        close_call=is_close_rotated_call,
    ),
)
_nms_quadri = Op[Tensor](
    "nms_quadri",
    Form(
        "boxes[rows Columns] scores[rows] labels[rows]",
        positions="boxes",
        close_call=is_close_quadrilateral_call,
    ),
)
_nms_match = Op[tuple[Tensor, Tensor]](
    "nms_match", Form("boxes[rows Columns] scores[rows]", positions="boxes", picks=True)
)
_soft_nms = Op[tuple[Tensor, Tensor]](
    "soft_nms", Form("boxes[rows Columns] scores[rows] labels[rows]", positions="boxes", picks=True)
)


@_nms.define({**_samples(4), "filtered": _sample(12, 4, False, 0.53, 1, 0.3)})
def nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
) -> Tensor:
    """Return the rows of the upright boxes that no better kept box suppresses.

    `boxes` is `[boxes, 4]` of (x1, y1, x2, y2), and `offset`, 0 or 1, is added to every width and
    height. An IoU above `iou_threshold` suppresses. If `score_threshold` is positive, only scores
    above it take part.
    """
    check_scored("boxes", boxes, 4, scores, labels)
    check_offset(offset)
    options = _number("iou_threshold", iou_threshold), int(offset)
    if _number("score_threshold", score_threshold) <= 0:
        return _nms.dispatch(boxes, scores, labels, *options)
    rows = torch.nonzero(widen(scores) > score_threshold)[:, 0]
    labels = None if labels is None else labels[rows]
    return rows[_nms.dispatch(boxes[rows], scores[rows], labels, *options)]


@_nms_rotated.define(_samples(5))
def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
    name: str = "boxes",
) -> Tensor:
    """Return the rows that `nms` would keep, for boxes `[boxes, 5]` of (cx, cy, w, h, radians).

    If `clockwise`, an angle turns from +x towards +y. Kernels always get such angles.
    """
    check_scored(name, boxes, 5, scores, labels)
    boxes = boxes if clockwise else mirror_angles(boxes)
    return _nms_rotated.dispatch(boxes, scores, labels, _number("iou_threshold", iou_threshold))


@_nms_quadri.define(_samples(8))
def nms_quadri(dets: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    """Return the rows that `nms` would keep, for quadrilaterals `[boxes, 8]` of corners (x, y)."""
    check_scored("dets", dets, 8, scores, labels)
    return _nms_quadri.dispatch(dets, scores, labels, _number("iou_threshold", iou_threshold))


@_nms_match.define({"plain": _sample(12, 4, None, 0.41), "empty": _sample(0, 4, None, 0.41)})
def nms_match(boxes: Tensor, scores: Tensor, iou_threshold: float) -> tuple[Tensor, Tensor]:
    """Return all rows, each kept box followed by those it suppresses, and the groups' sizes.

    `boxes` is `[boxes, 4]` of (x1, y1, x2, y2). An IoU that equals the threshold suppresses too.
    """
    check_scored("boxes", boxes, 4, scores)
    return _nms_match.dispatch(boxes, scores, _number("iou_threshold", iou_threshold))


@_soft_nms.define(
    {
        "linear": _sample(12, 4, False, 0.31, 0.5, 0.05, "linear", 0),
        "naive": _sample(12, 4, False, 0.41, 0.5, 0.05, "naive", 0),
        "empty": _sample(0, 4, False, 0.31, 0.5, 0.05, "linear", 0),
        "gaussian": _sample(12, 4, True, 0.31, 0.5, 0.05, "gaussian", 1),
    }
)
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Tensor, Tensor]:
    """Return the rows whose scores stay at or above `min_score`, and those decayed scores.

    `boxes` and `offset` are as in `nms`. The best box that is left is kept, and multiplies each
    other score by a decay, until none is left. Where the IoU reaches `iou_threshold`, the `method`
    "naive" decays by 0 and "linear" by `1 - iou`. "gaussian" always decays by
    `exp(-iou**2 / sigma)`.

    Both results are `[kept]`, in order of falling decayed score, and the second has the scores'
    dtype. For its gradient, the decay is a constant.
    """
    check_scored("boxes", boxes, 4, scores, labels)
    check_offset(offset)
    if method not in ("naive", "linear", "gaussian"):
        raise BadValueError(f"method must be 'naive', 'linear' or 'gaussian', not {method!r}")
    if _number("sigma", sigma) <= 0 and method == "gaussian":
        raise ValueError(f"sigma must be above 0, not {sigma}")
    numbers = _number("iou_threshold", iou_threshold), float(sigma), _number("min_score", min_score)
    return _soft_nms.dispatch(boxes, scores, labels, *numbers, method, int(offset))
