"""Suppression: ONNX's own for upright boxes, and a `Loop` for the rest."""

import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    constant,
    full,
    given,
    loop,
    maximum,
    op,
    run,
    run_all,
    vector,
    where,
)
from compat.backends.onnx._rows import best_first, unsuppressed
from compat.backends.onnx.boxes import _shapes


@backend.kernel("nms")
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    order = best_first(given(scores))
    corners, count = given(boxes).take(order), order.size(0)
    # The operator would turn a reversed box round, and it takes a threshold only from 0 to 1.
    corners = concat([corners[:, :2], maximum(corners[:, 2:] + offset, corners[:, :2])], 1)
    if threshold < 0:
        corners = corners * 0 + constant([0.0, 0.0, 1.0, 1.0])
    # Ranks stand for the scores, so that ties fall the same way in every runtime.
    ranks = (count - arange(count)).float()[None]
    if labels is not None:
        own = given(labels if labels.is_floating_point() else labels.long()).take(order)
        ranks = where(op("Unique", own)[:, None].eq(own), ranks, 0.0)
    limits = vector(count), constant([min(max(threshold, 0.0), 1.0)]), constant([0.5])
    chosen = op("NonMaxSuppression", corners[None], ranks[None], *limits, dtype=torch.int64)[:, 2]
    return run(order.take(chosen.take(best_first(-chosen))), ["kept"])


@backend.kernel("nms_rotated")
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return _polygon_nms(_shapes.ROTATED, boxes, scores, labels, threshold)


@backend.kernel("nms_quadri")
def nms_quadri(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return _polygon_nms(_shapes.QUADRILATERAL, boxes, scores, labels, threshold)


def _polygon_nms(
    shape: _shapes.Shape, boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float
) -> Tensor:
    order = best_first(given(scores))
    rows, count = given(boxes).take(order), order.size(0)
    is_whole, places = ~_shapes.is_broken(rows), arange(count)
    near = is_whole[:, None] & is_whole if threshold < 0 else _shapes.may_overlap(shape, rows, rows)
    rivals = near & (places[:, None] < places)
    if labels is not None:
        own = given(labels).take(order)
        rivals = rivals & own[:, None].eq(own)
    pairs = op("NonZero", rivals, dtype=torch.int64)
    overlaps = _shapes.paired_overlaps(shape, rows.take(pairs[0]), rows.take(pairs[1]), "iou")
    hits = pairs.take((overlaps > threshold).nonzero(), 1)
    return run(order.take(unsuppressed(hits, count)), ["kept"])


@backend.kernel("soft_nms")
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
    offset: int,
) -> tuple[Tensor, Tensor]:
    corners, start = given(boxes), given(scores)
    places, classes = arange(start.size(0)), None if labels is None else given(labels)

    def keep_the_best(_: Value, factors: Value, is_waiting: Value) -> list[Value]:
        now = where(is_waiting, (start * factors).clamp(torch.finfo(torch.float32).min), -math.inf)
        best = op("ArgMax", now, dtype=torch.int64, axis=0)
        iou = _shapes.upright_overlaps(corners.take(best), corners, "iou", offset)
        if method == "gaussian":
            decay = where(op("IsNaN", iou), 1.0, op("Exp", -iou * iou / sigma))
        else:
            decay = where(iou >= threshold, 1 - iou if method == "linear" else 0.0, 1.0)
        is_waiting = is_waiting & ~places.eq(best)
        is_rival = is_waiting if classes is None else is_waiting & classes.eq(classes.take(best))
        factors = where(is_rival, factors * decay, factors)
        return [factors, is_waiting & (start * factors >= min_score)]

    first = [full(1.0, start.size(0)), start >= min_score]
    factors, _ = loop(start.size(0), first, keep_the_best, lambda _, is_waiting: is_waiting.any(0))
    decayed = start * factors
    kept = ((start >= min_score) & (decayed >= min_score)).nonzero()
    kept = kept.take(best_first(decayed.take(kept)))
    rows, values = run_all(
        Result(kept, ["kept"]), Result(decayed.take(kept), ["kept"], scores.dtype)
    )
    return rows, values
