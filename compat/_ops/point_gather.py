"""Reads points' features at given indices."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from compat._ops.checks import check_floats, check_integer, check_same_device, check_shape
from compat._ops.joining import join
from compat._ops.limits import check_values
from compat._ops.point_checks import check_indices, stacked_counts
from compat.dispatch import Draw, Op


def _group_sample(groups: int, size: int, draw: Draw) -> tuple[Tensor, Tensor]:
    return draw.normal(2, 11, 5).transpose(1, 2), draw.integers(11, 2, groups, size).int()


_group = Op[Tensor]("group_points")


@_group.define({"groups": partial(_group_sample, 7, 4), "empty": partial(_group_sample, 0, 2)})
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """`[batch, channels, points]` at `[batch, groups, size]`: `[batch, channels, groups, size]`."""
    _check(features, indices, "groups", "size")
    return _group.dispatch(features, indices)


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    check_shape("indices", indices, "batch", "samples")
    return group_points(features, indices[..., None]).squeeze(3)


def stacked_group_points(
    features: Tensor, indices: Tensor, feature_counts: Tensor, index_counts: Tensor
) -> Tensor:
    """`[points, channels]` at `[groups, size]`, where an index counts from its sample's start."""
    check_floats("features", features, "points", "channels")
    check_integer("indices", indices)
    check_shape("indices", indices, "groups", "size")
    sizes = stacked_counts("features_batch_cnt", feature_counts, len(features), "batch")
    groups = stacked_counts("indices_batch_cnt", index_counts, len(indices), len(sizes))
    # Callers point an empty ball at point 0, so a sample without points gets one of zeros.
    clouds = [
        rows if len(rows) else pad(rows, (0, 0, 0, 1)) for rows in features.split(sizes or [0])
    ]
    samples = zip(clouds, indices.split(groups or [0]), strict=True)
    return join(
        [group_points(rows.t()[None], places[None])[0].transpose(0, 1) for rows, places in samples]
    )


def _interpolate_sample(targets: int, draw: Draw) -> tuple[Any, ...]:
    return *_group_sample(targets, 3, draw), draw.normal(2, targets, 3)


_interpolate = Op[Tensor]("three_interpolate")


@_interpolate.define(
    {"some": partial(_interpolate_sample, 13), "empty": partial(_interpolate_sample, 0)}
)
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """The weighted sum of three points' features for each target, in the features' dtype."""
    _check(features, indices, "targets", 3)
    check_floats("weight", weight, *indices.shape)
    check_same_device(features=features, weight=weight)
    return _interpolate.dispatch(features, indices, weight)


def _check(features: Tensor, indices: Tensor, *sizes: int | str) -> None:
    check_floats("features", features, "batch", "channels", "points")
    check_shape("indices", indices, len(features), *sizes)
    check_same_device(features=features, indices=indices)
    check_values("the gathered features", features.shape[1], *indices.shape)
    check_indices("indices", indices, features.shape[2])


def _score_sample(groups: int, draw: Draw) -> tuple[Any, ...]:
    banks = draw.normal(2, 9, 3, 5), draw.normal(2, 9, 5, 3).transpose(2, 3)
    return draw.normal(2, groups, 4, 3), *banks, draw.integers(9, 2, groups, 4)


_assign = Op[Tensor]("assign_score_withk")


@_assign.define({"some": partial(_score_sample, 6), "empty": partial(_score_sample, 0)})
def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor
) -> Tensor:
    """The sum over kernels of score * (neighbour - centre): `[batch, channels, groups, size]`.

    A group's first neighbour is its centre.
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
    check_indices("knn_idx", knn_idx, points)
    return _assign.dispatch(scores, point_features, center_features, knn_idx)
