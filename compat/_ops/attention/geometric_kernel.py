"""Geometric kernel attention, which MapTR takes from GKT."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import (
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
    check_tensor,
)
from compat._ops.attention._levels import MAX_SIDE, dispatch_on_levels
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
        ends, pixels = shapes.prod(1).cumsum(0), draw.integers(12, *each, 2) - 2
        if not unusual:
            value = draw.normal(batch, length, heads, depth)
            return value, shapes, ends - shapes.prod(1), pixels, draw.normal(*each)
        # Strided tensors, int32 tables, levels stored last first, and pixels past 32 bits.
        pixels = torch.where(pixels % 5 == 0, pixels * 2**32 - 2**33 + 1, pixels)
        value = draw.normal(depth, heads, length, batch).permute(3, 2, 1, 0)
        weights = draw.normal(*reversed(each)).permute(4, 3, 2, 1, 0)
        return value, shapes.int(), (length - ends).int(), pixels, weights

    return make


_SAMPLES = {
    "maptr": _sample([(6, 9)], 2, 20, 4, 64, 15),
    "odd": _sample([(5, 3), (1, 7), (1, 1)], 3, 7, 3, 5, 9),
    "wide_head": _sample([(4, 6)], 1, 9, 1, 147, 1),
    "unusual": _sample([(6, 5), (3, 2)], 2, 11, 2, 24, 3, unusual=True),
    "no_queries": _sample([(2, 3)], 2, 0, 2, 8, 2),
}
_attention = Op[Tensor](
    "geometric_kernel_attention",
    Form(
        "value[batch length Heads Depth] pixels[batch queries Heads Levels Points Axes] "
        "weights[batch queries Heads Levels Points] -> [batch queries Channels]",
        cut="batch queries",
    ),
)


def _work(value: Tensor, weights: Tensor) -> Work:
    return product(weights.numel() * value.shape[3], [value], [weights])


@_attention.define(_SAMPLES, work=_work)
def geometric_kernel_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    """Return each query's weighted sum of whole pixels of several levels of a map.

    A pixel outside its level moves to the nearest one inside. Autocast rounds no input.

    Args:
        value: The levels' pixels, row by row, as `[batch, length, heads, depth]`.
        shapes: Each level's (height, width), as int32 or int64 `[levels, 2]`.
        starts: Where each level begins along `length`, as int32 or int64 `[levels]`.
        pixels: Each sample's (x, y), as integers `[batch, queries, heads, levels, points, 2]`.
        weights: Each sample's weight, `[batch, queries, heads, levels, points]`.

    Returns:
        `[batch, queries, heads * depth]`, in `value`'s dtype.
    """
    check_floats("value", value, "batch", "length", "heads", "head size")
    integers = {"spatial_shapes": shapes, "level_start_index": starts, "sampling_locations": pixels}
    for name, tensor in integers.items():
        check_integer(name, tensor)
    check_shape("spatial_shapes", shapes, "levels", 2)
    batch, heads, levels = value.shape[0], value.shape[2], shapes.shape[0]
    check_shape("level_start_index", starts, levels)
    check_shape("sampling_locations", pixels, batch, "queries", heads, levels, "points", 2)
    check_floats("attention_weights", weights, *pixels.shape[:-1])
    check_same_device(value=value, **integers, attention_weights=weights)
    return dispatch_on_levels(_attention, value, shapes, starts, pixels, weights)


def whole_pixels(locations: Tensor) -> Tensor:
    """Return coordinates as integers, without their fractions. NaN becomes 0."""
    check_tensor("sampling_locations", locations)
    if not locations.is_floating_point():
        return locations
    return widen(locations.detach()).nan_to_num(0).clamp(0, MAX_SIDE).int()
