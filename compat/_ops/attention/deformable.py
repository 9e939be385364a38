"""Multi-scale deformable attention."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat._ops.attention._levels import dispatch_on_levels
from compat.dispatch import Draw, Form, Op, Work, product


def _sample(
    levels: list[tuple[int, int]],
    batch: int,
    queries: int,
    heads: int,
    depth: int,
    points: int,
    *,
    unusual: bool = False,
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        length, each = sum(map(math.prod, levels)), (batch, queries, heads, len(levels), points)
        shapes = torch.tensor(levels, device=draw.device)
        locations = draw.raw_normal(*each, 2) * 0.4 + 0.5
        if not unusual:
            value = draw.normal(batch, length, heads, depth)
            return value, shapes, None, draw.floats(locations), draw.normal(*each)
        # Strided tensors, int32 tables, levels stored last first, and wild float32 locations.
        locations.view(-1)[:40:8] = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -3e9])
        starts = length - shapes.prod(1).cumsum(0)
        value = draw.normal(depth, heads, length, batch).permute(3, 2, 1, 0)
        wide = draw.floats(locations, torch.promote_types(draw.dtype, torch.float32))
        weights = draw.normal(*reversed(each)).permute(4, 3, 2, 1, 0)
        return value, shapes.int(), starts.int(), wide, weights

    return make


_SAMPLES = {
    "detr": _sample([(9, 13), (5, 7), (3, 4), (2, 2)], 2, 40, 8, 32, 4),
    "few_queries": _sample([(12, 11), (6, 5)], 1, 3, 2, 64, 2),
    "odd": _sample([(5, 3), (1, 7), (1, 1)], 3, 7, 3, 5, 7),
    "wide_head": _sample([(4, 6)], 1, 9, 1, 147, 1),
    "unusual": _sample([(6, 5), (3, 2)], 2, 11, 2, 24, 3, unusual=True),
    "no_batch": _sample([(2, 3)], 0, 4, 2, 8, 2),
    "no_queries": _sample([(2, 3)], 2, 0, 2, 8, 2),
}
_attention = Op[Tensor](
    "deformable_attention",
    Form(
        "value[batch length Heads Depth] locations[batch queries Heads Levels Points Axes] "
        "weights[batch queries Heads Levels Points] -> [batch queries Channels]",
        cut="batch queries",
        positions="locations",
    ),
)
load_libraries_for_deformable_attention = _attention.load_early_libraries


# A pixel coordinate is rounded to the working precision, which costs an epsilon for each pixel.
def _work(value: Tensor, locations: Tensor, weights: Tensor) -> Work:
    return product(weights.numel() * value.shape[3], [value, locations], [weights])


@_attention.define(_SAMPLES, tolerance=32, work=_work)
def deformable_attention(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor | None,
    locations: Tensor,
    weights: Tensor,
    fills: bool = False,
) -> Tensor:
    """Return each query's weighted sum of bilinear samples of several levels of a map.

    What lies outside a level, or at a location that is not finite, adds exactly 0. Autocast changes
    nothing: no input is ever rounded.

    Args:
        value: The levels' pixels, row by row, as `[batch, length, heads, depth]`.
        shapes: Each level's (height, width), as int32 or int64 `[levels, 2]`.
        starts: Where each level begins along `length`, as int32 or int64 `[levels]`. `None` means
            one after another.
        locations: `[batch, queries, heads, levels, points, 2]`. Each is an (x, y) that runs from 0
            to 1 between a level's outer edges.
        weights: Each sample's weight, `[batch, queries, heads, levels, points]`.
        fills: Whether the levels must add up to `length`. Otherwise they need only lie within it.

    Returns:
        `[batch, queries, heads * depth]`, in `value`'s dtype.
    """
    check_floats("value", value, "batch", "length", "heads", "head size")
    check_integer("spatial_shapes", shapes)
    check_shape("spatial_shapes", shapes, "levels", 2)
    batch, _, heads, _ = value.shape
    if starts is not None:
        check_integer("level_start_index", starts)
        check_shape("level_start_index", starts, shapes.shape[0])
    check_floating("sampling_locations", locations)
    check_shape(
        "sampling_locations", locations, batch, "queries", heads, shapes.shape[0], "points", 2
    )
    check_floats("attention_weights", weights, *locations.shape[:-1])
    check_same_device(
        value=value,
        spatial_shapes=shapes,
        level_start_index=starts,
        sampling_locations=locations,
        attention_weights=weights,
    )
    return dispatch_on_levels(_attention, value, shapes, starts, locations, weights, fills)


def read_as_one_level(samples: Tensor) -> Tensor:
    """Return the first values of `[batch, queries, heads, levels, ...]`, in the shape of one level.

    mmcv's kernel reads them so when it is given one level's map, as in UniAD's map head.
    """
    one_level = samples[:, :, :, :1]
    return samples.flatten()[: one_level.numel()].view_as(one_level)


def sampling_locations(reference_points: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
    """Move points (x, y) by offsets in pixels, or boxes (x, y, w, h) by offsets in parts of a box.

    `offsets` has the locations' shape. The result is at least float32, since bfloat16 would move
    a sample by up to a third of a pixel on a level 167 wide.
    """
    batch, queries, _, levels, points, _ = offsets.shape
    check_floats("reference_points", reference_points, "batch", "queries", "levels", "2 or 4")
    sizes = zip(reference_points.shape[:3], (batch, queries, levels), strict=True)
    if reference_points.shape[3] not in (2, 4) or any(
        size != 1 and size != wanted for size, wanted in sizes
    ):
        raise ValueError(
            f"reference_points must have shape [{batch}, {queries}, {levels}, 2 or 4], "
            f"not {list(reference_points.shape)}"
        )
    check_integer("spatial_shapes", shapes)
    check_shape("spatial_shapes", shapes, 1 if shapes.shape[:1] == (1,) else levels, 2)
    check_same_device(query=offsets, reference_points=reference_points, spatial_shapes=shapes)
    # Torch 2.6 cannot export a slice of an axis that may have any size.
    anchors = widen(reference_points).unsqueeze(2).unsqueeze(4)
    if anchors.shape[-1] == 2:
        return anchors + widen(offsets) / shapes.flip(1)[:, None]
    return anchors[..., :2] + widen(offsets) / points * anchors[..., 2:] * 0.5
