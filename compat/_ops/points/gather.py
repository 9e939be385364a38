"""Reads points' features at given indices, which are int32 or int64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.fault_messages import BAD_COUNTS
from compat._ops._checks.limits import check_values
from compat._ops._checks.points import stacked_counts
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops._joining import join
from compat._ops.points._indices import check_unless_deferred, clamp_indices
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

    The two counts say how many points and groups each sample has, and an index counts from its
    sample's start. The result is `[groups, channels, size]`.
    """
    check_floats("features", features, "points", "channels")
    check_integer("indices", indices)
    check_shape("indices", indices, "groups", "size")
    if defers(features) and features.numel() > 0 and indices.numel() > 0:
        return _group_stack_at_once(features, indices, feature_counts, index_counts)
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


def _group_stack_at_once(
    features: Tensor, indices: Tensor, feature_counts: Tensor, index_counts: Tensor
) -> Tensor:
    """Group all the samples as one cloud, so that the counts stay on the device."""
    check_integer("features_batch_cnt", feature_counts)
    check_shape("features_batch_cnt", feature_counts, "batch")
    check_integer("indices_batch_cnt", index_counts)
    check_shape("indices_batch_cnt", index_counts, len(feature_counts))
    if len(feature_counts) == 0:
        raise ValueError(f"features_batch_cnt must hold counts that add up to {len(features)}")
    points, groups = len(features), len(indices)
    counts = torch.stack([feature_counts.to(indices.device), index_counts.to(indices.device)])
    ends = counts.cumsum(1)
    adds_up = ((counts >= 0) & (ends >= 0)).all() & (ends[0, -1] == points)
    bad_counts = flag_invalid(adds_up & (ends[1, -1] == groups), BAD_COUNTS)

    group = torch.arange(groups, device=indices.device)
    sample = torch.searchsorted(ends[1, :-1], group, right=True)[:, None]
    size = counts[0][sample]
    # A sample without points reads a row of zeros, which goes after all the others.
    start = torch.where(size > 0, ends[0][sample] - size, points)
    stray = bad_counts | (indices < 0) | (indices >= size.clamp(min=1))
    rows = torch.where(stray, -1, start + indices)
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
