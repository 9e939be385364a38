"""Reads points' features at given indices, which are int32 or int64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers
from compat._base.exporting import is_exporting_to_onnx
from compat._base.padding import pad
from compat._ops._checks.limits import check_values
from compat._ops._checks.points import stacked_counts
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._indices import check_unless_deferred, clamp_indices
from compat._ops.points._stacks import flag_counts, own_samples
from compat.dispatch import Draw, Form, Op


def _group_sample(groups: int, size: int, draw: Draw) -> tuple[Tensor, Tensor]:
    return draw.normal(2, 11, 5).transpose(1, 2), draw.integers(11, 2, groups, size).int()


_group = Op[Tensor](
    "group_points",
    Form(
        "features[batch Channels points] indices[batch groups Size] "
        "-> [batch Channels groups Size]",
        cut="groups batch Channels",
    ),
)


@_group.define({"groups": partial(_group_sample, 7, 4), "empty": partial(_group_sample, 0, 2)})
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """Return the features `[batch, channels, points]` at `indices`, `[batch, groups, size]`.

    The result is `[batch, channels, groups, size]` in the features' dtype.
    """
    _check(features, indices, "groups", "size")
    checked = check_unless_deferred("indices", indices, features, features.shape[2])
    return _group.dispatch(features, indices, guard=None if checked else _guard_groups)


def _guard_groups(run: Callable[..., Tensor], features: Tensor, indices: Tensor) -> Tensor:
    indices, stray = clamp_indices(_group.name, indices, features.shape[2])
    return torch.where(stray[:, None], torch.nan, run(features, indices))


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """Return the features `[batch, channels, points]` at `indices`, `[batch, samples]`.

    The result is `[batch, channels, samples]`.
    """
    check_shape("indices", indices, "batch", "samples")
    return group_points(features, indices[..., None]).squeeze(3)


def stacked_group_points(
    features: Tensor, indices: Tensor, feature_counts: Tensor, index_counts: Tensor
) -> Tensor:
    """Return the features `[points, channels]` of stacked samples at `[groups, size]`.

    The two counts say how many points and groups each sample has. An index counts from its
    sample's start, and one outside its sample gives zeros. The result is
    `[groups, channels, size]`.
    """
    check_floats("features", features, "points", "channels")
    check_integer("indices", indices)
    check_shape("indices", indices, "groups", "size")
    check_same_device(features=features, indices=indices)
    check_integer("features_batch_cnt", feature_counts)
    check_shape("features_batch_cnt", feature_counts, "batch")
    check_integer("indices_batch_cnt", index_counts)
    check_shape("indices_batch_cnt", index_counts, feature_counts.shape[0])
    points, groups = features.shape[0], indices.shape[0]
    counts = torch.stack([feature_counts.to(indices.device), index_counts.to(indices.device)])
    bad_counts = None
    if defers(features) and min(features.numel(), indices.numel(), len(feature_counts)) > 0:
        bad_counts = flag_counts(counts, points, groups)
    elif not is_exporting_to_onnx():
        on_host = counts.cpu()
        stacked_counts("features_batch_cnt", on_host[0], points, "batch")
        stacked_counts("indices_batch_cnt", on_host[1], groups, "batch")

    start, size = own_samples(counts[0], counts[1], groups)
    # All the samples are grouped as one cloud, which ends with a row of zeros.
    rows = torch.where((indices >= 0) & (indices < size), start + indices, points)
    if bad_counts is not None:
        rows = rows.masked_fill(bad_counts, -1)
    grouped = group_points(pad(features, (0, 0, 0, 1)).t()[None], rows[None])
    return grouped.squeeze(0).transpose(0, 1).contiguous()


def _interpolate_sample(targets: int, draw: Draw) -> tuple[Any, ...]:
    return *_group_sample(targets, 3, draw), draw.normal(2, targets, 3)


_interpolate = Op[Tensor](
    "three_interpolate",
    Form(
        "features[batch Channels points] indices[batch targets Three] "
        "weight[batch targets Three] -> [batch Channels targets]",
        cut="targets batch Channels",
    ),
)


@_interpolate.define(
    {"some": partial(_interpolate_sample, 13), "empty": partial(_interpolate_sample, 0)}
)
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Return for each target the weighted sum of three points' features.

    `features` is `[batch, channels, points]`, and `indices` and `weight` are `[batch, targets, 3]`.
    The result is `[batch, channels, targets]` in the features' dtype.
    """
    _check(features, indices, "targets", 3)
    check_floats("weight", weight, *indices.shape)
    check_same_device(features=features, weight=weight)
    checked = check_unless_deferred("indices", indices, features, features.shape[2])
    guard = None if checked else _guard_interpolation
    return _interpolate.dispatch(features, indices, weight, guard=guard)


def _guard_interpolation(
    run: Callable[..., Tensor], features: Tensor, indices: Tensor, weight: Tensor
) -> Tensor:
    indices, stray = clamp_indices(_interpolate.name, indices, features.shape[2])
    return torch.where(stray.any(2)[:, None], torch.nan, run(features, indices, weight))


def _check(features: Tensor, indices: Tensor, *sizes: int | str) -> None:
    check_floats("features", features, "batch", "channels", "points")
    check_shape("indices", indices, features.shape[0], *sizes)
    check_same_device(features=features, indices=indices)
    check_values("the gathered features", features.shape[1], *indices.shape)
