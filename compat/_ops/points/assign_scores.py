"""PAConv's sum of neighbours' features, weighted by a score for each kernel."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx
from compat._base.fault_messages import bad_index
from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op, Work, product


def _score_sample(groups: int, draw: Draw) -> tuple[Any, ...]:
    banks = draw.normal(2, 9, 3, 5), draw.normal(2, 9, 5, 3).transpose(2, 3)
    return draw.normal(2, groups, 4, 3), *banks, draw.integers(9, 2, groups, 4)


_assign = Op[Tensor](
    "assign_score_withk",
    Form(
        "scores[batch groups K M] points[batch points M Out] centres[batch points M Out] "
        "indices[batch groups K] -> [batch Out groups K]",
        cut="batch groups",
    ),
)


def _work(scores: Tensor, points: Tensor, centres: Tensor) -> Work:
    return product(scores.numel() * points.shape[3], [scores], [points, centres])


@_assign.define({"some": partial(_score_sample, 6), "empty": partial(_score_sample, 0)}, work=_work)
def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor
) -> Tensor:
    """Return for each neighbour the sum over kernels of `score * (neighbour - centre)`.

    `scores` is `[batch, groups, size, kernels]`, and both features are
    `[batch, points, kernels, channels]`. `knn_idx` is `[batch, groups, size]`, and a group's first
    neighbour is its centre. The result is `[batch, channels, groups, size]`. An index outside the
    points means no neighbour, and gives 0, but a group that has a neighbour needs its centre.
    """
    check_floats("point_features", point_features, "batch", "points", "kernels", "channels")
    batch, points, kernels, _ = point_features.shape
    check_floats("center_features", center_features, *point_features.shape)
    check_floats("scores", scores, batch, "groups", "size", kernels)
    check_shape("knn_idx", knn_idx, *scores.shape[:3])
    check_same_device(
        scores=scores,
        point_features=point_features,
        center_features=center_features,
        knn_idx=knn_idx,
    )
    check_integer("knn_idx", knn_idx)
    if defers(knn_idx) and point_features.numel() > 0:
        return _assign_without_a_wait(scores, point_features, center_features, knn_idx)
    is_absent = (knn_idx < 0) | ((knn_idx >= points) & (knn_idx > 0))
    if not (is_exporting_to_onnx() or not points or is_absent.any()):
        return _assign.dispatch(scores, point_features, center_features, knn_idx)
    is_neighbour = torch.arange(knn_idx.shape[2], device=knn_idx.device) > 0
    is_absent = is_absent & (is_neighbour | is_absent.all(2, keepdim=True))
    # Point 0 stands in for an absent one. It may not be finite, so the result is masked too.
    operands = scores.masked_fill(is_absent[..., None], 0), point_features, center_features
    knn_idx = knn_idx.masked_fill(is_absent, 0)
    check_indices("knn_idx", knn_idx, points)
    return _assign.dispatch(*operands, knn_idx).masked_fill(is_absent[:, None], 0)


def _assign_without_a_wait(
    scores: Tensor, points: Tensor, centres: Tensor, knn_idx: Tensor
) -> Tensor:
    """Make NaN of each group that has neighbours and no centre, and have a later call raise."""
    safe = knn_idx.clamp(0, points.shape[1] - 1)
    is_absent = safe != knn_idx
    is_valid = is_absent[..., :1] == is_absent.all(2, keepdim=True)
    is_spoilt = flag_invalid(is_valid, bad_index(_assign.name))
    zero = scores.new_zeros(())
    sums = _assign.dispatch(torch.where(is_absent[..., None], zero, scores), points, centres, safe)
    filler = zero.to(sums.dtype).masked_fill(is_spoilt[:, None], torch.nan)
    return torch.where((is_spoilt | is_absent)[:, None], filler, sums)
