"""Deformable aggregation, by which Sparse4D's anchors read the features of several cameras."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.attention._levels import dispatch_on_levels
from compat.dispatch import Draw, Form, Op, Work, product


def _sample(
    cameras: list[list[tuple[int, int]]],
    batch: int,
    anchors: int,
    points: int,
    groups: int,
    depth: int,
    *,
    unusual: bool = False,
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        shapes = torch.tensor(cameras, device=draw.device)
        length = sum(math.prod(level) for levels in cameras for level in levels)
        ends = shapes.prod(2).flatten().cumsum(0).view(shapes.shape[:2])
        views = batch, anchors, points, len(cameras)
        each, locations = (*views, len(cameras[0]), groups), draw.raw_normal(*views, 2) * 0.4 + 0.5
        if not unusual:
            features, starts = draw.normal(batch, length, groups * depth), ends - shapes.prod(2)
            return features, shapes, starts, draw.floats(locations), draw.normal(*each)
        # Strided tensors, int32 tables, levels stored last first, and wild float32 locations.
        locations.view(-1)[:49:7] = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 0, 1, -3e9])
        features = draw.normal(groups * depth, length, batch).permute(2, 1, 0)
        wide = draw.floats(locations, torch.promote_types(draw.dtype, torch.float32))
        weights = draw.normal(*reversed(each)).permute(5, 4, 3, 2, 1, 0)
        return features, shapes.int(), (length - ends).int(), wide, weights

    return make


_SAMPLES = {
    "sparse4d": _sample([[(8, 11), (4, 6), (2, 3), (1, 2)]] * 3, 2, 9, 5, 8, 32),
    "odd": _sample([[(5, 3), (1, 7)], [(1, 1), (2, 6)]], 3, 7, 3, 3, 5),
    "wide_group": _sample([[(4, 6)]], 1, 9, 2, 1, 147),
    "unusual": _sample([[(6, 5), (3, 2)]] * 2, 2, 11, 3, 2, 24, unusual=True),
    "no_anchors": _sample([[(2, 3)]], 2, 0, 2, 2, 8),
}
_aggregation = Op[Tensor](
    "deformable_aggregation",
    Form(
        "features[batch length Channels] locations[batch anchors Points Cameras Axes] "
        "weights[batch anchors Points Cameras Levels Groups] -> [batch anchors Channels]",
        cut="batch anchors",
        positions="locations",
    ),
)


# A pixel coordinate is rounded to the working precision, which costs an epsilon for each pixel.
def _work(features: Tensor, locations: Tensor, weights: Tensor) -> Work:
    samples = weights.shape[:5].numel()
    return product(samples * features.shape[2], [features, locations], [weights])


@_aggregation.define(_SAMPLES, tolerance=32, work=_work)
def deformable_aggregation(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Return each anchor's weighted sum of bilinear samples of all levels of all cameras.

    A point counts in a camera only if both of its coordinates lie strictly between 0 and 1. Zeros
    surround each level. Autocast rounds no input.

    Args:
        features: The levels' pixels, row by row, as `[batch, length, channels]`.
        shapes: Each level's (height, width), as int32 or int64 `[cameras, levels, 2]`.
        starts: Where each level begins along `length`, as int32 or int64 `[cameras, levels]`.
        locations: `[batch, anchors, points, cameras, 2]`. Each is an (x, y) that runs from 0 to 1
            between an image's outer edges.
        weights: `[batch, anchors, points, cameras, levels, groups]`. The groups are equal runs of
            the channels.

    Returns:
        `[batch, anchors, channels]`, in the dtype of `features`.
    """
    check_floats("mc_ms_feat", features, "batch", "length", "channels")
    tables = {"spatial_shape": shapes, "scale_start_index": starts}
    for name, table in tables.items():
        check_integer(name, table)
    check_shape("spatial_shape", shapes, "cameras", "levels", 2)
    (batch, _, channels), (cameras, levels, _) = features.shape, shapes.shape
    check_shape("scale_start_index", starts, cameras, levels)
    check_floats("sampling_location", locations, batch, "anchors", "points", cameras, 2)
    check_floats("weights", weights, *locations.shape[:-1], levels, "groups")
    groups = weights.shape[5]
    if groups == 0 or channels % groups:
        raise ValueError(
            f"weights has {groups} groups, which must divide mc_ms_feat's {channels} channels"
        )
    check_same_device(mc_ms_feat=features, **tables, sampling_location=locations, weights=weights)
    return dispatch_on_levels(_aggregation, features, shapes, starts, locations, weights)


def aggregation_of_single_points(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Return `deformable_aggregation` for anchors of one point, and cameras with the same levels.

    `features` is `[batch, cameras, length, channels]`. The tables have no axis of cameras, and
    `locations` and `weights` none of anchors. The result is `[batch, points, channels]`.
    """
    check_floats("mc_ms_feat", features, "batch", "cameras", "length", "channels")
    batch, cameras, length, _ = features.shape
    check_shape("spatial_shape", shapes, "levels", 2)
    check_integer("scale_start_index", starts)
    check_shape("scale_start_index", starts, shapes.shape[0])
    check_shape("sampling_location", locations, batch, "points", cameras, 2)
    check_shape("weights", weights, *locations.shape[:-1], shapes.shape[0], "groups")
    starts = torch.arange(cameras, device=starts.device)[:, None] * length + starts
    samples = locations.unsqueeze(2), weights.unsqueeze(2)
    tables = shapes.expand(cameras, -1, -1), starts
    return deformable_aggregation(features.flatten(1, 2), *tables, *samples)
