"""Our C++ kernels for NMS, which take tensors on the host."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen, working_dtype
from compat.backends._shared.boxes.nms import fake_kept
from compat.backends._shared.compiled import native
from compat.backends._shared.dense import dense

_METHODS = ("naive", "linear", "gaussian")


def _as_integers(labels: Tensor | None) -> Tensor | None:
    if labels is None:
        return None
    # Equal floats have equal bits, once adding 0 has removed the sign of a zero.
    floating = labels.is_floating_point()
    return (labels.detach().double() + 0.0).view(torch.int64) if floating else labels.long()


def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    """Return the rows of the upright boxes that suppression keeps, best first."""
    ranks = scores.detach().double()
    return _nms(widen(boxes.detach()), ranks, _as_integers(labels), threshold, offset)


def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    """Return the rows of the rotated boxes that suppression keeps, best first."""
    ranks = scores.detach().double()
    return _nms_rotated(widen(boxes.detach()), ranks, _as_integers(labels), threshold)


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
    """Return the rows of the boxes that soft suppression keeps, and their lowered scores."""
    dtype = working_dtype(torch.promote_types(boxes.dtype, scores.dtype))
    tensors = boxes.detach().to(dtype), scores.detach().to(dtype), _as_integers(labels)
    keep, factors = _soft_nms(*tensors, threshold, sigma, min_score, _METHODS.index(method), offset)
    return keep, (scores[keep] * factors).to(scores.dtype)


def _fake_soft(boxes: Tensor) -> tuple[Tensor, Tensor]:
    keep = fake_kept(boxes)
    return keep, boxes.new_empty(keep.shape)


@library_op("nms", fake=fake_kept)
def _nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    return native().nms(*dense(boxes, scores, labels), threshold, offset)


@library_op("nms_rotated", fake=fake_kept)
def _nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return native().nms_rotated(*dense(boxes, scores, labels), threshold)


@library_op("soft_nms", fake=_fake_soft)
def _soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> tuple[Tensor, Tensor]:
    tensors = dense(boxes, scores, labels)
    return native().soft_nms(*tensors, threshold, sigma, min_score, method, offset)
