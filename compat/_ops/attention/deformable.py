"""Multi-scale deformable attention."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.fault_messages import BAD_LEVELS
from compat._base.precision import widen
from compat._base.torch_private import write_count
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat.dispatch import Draw, Form, Op

MAX_LENGTH = 2**31 - 2
MAX_SIDE = 2**24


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
@_attention.define(_SAMPLES, tolerance=32)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor | None, locations: Tensor, weights: Tensor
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

    Returns:
        `[batch, queries, heads * depth]`, in `value`'s dtype.
    """
    check_floats("value", value, "batch", "length", "heads", "head size")
    check_integer("spatial_shapes", shapes)
    check_shape("spatial_shapes", shapes, "levels", 2)
    batch, length, heads, _ = value.shape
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
    # Bad tables are replaced by one level of a single row, which must be a legal one. An empty
    # call runs no kernel that could check them.
    if defers(value) and value.numel() > 0 and weights.numel() > 0 and length <= MAX_SIDE:
        if starts is None:
            sizes = shapes[:, 0].long() * shapes[:, 1]
            starts = sizes.cumsum(0) - sizes
        return _attention.dispatch(value, shapes, starts, locations, weights, guard=_guard_levels)
    if value.device.type == "cpu" or torch.compiler.is_compiling():
        starts = _checked_starts(shapes, starts, length)
    else:
        starts = _remembered_starts(shapes, starts, length)
    return _attention.dispatch(value, shapes, starts, locations, weights)


def _guard_levels(
    run: Callable[..., Tensor],
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Run on harmless tables in place of bad ones, and then make the whole result NaN."""
    length = value.shape[1]
    sides = shapes.clamp(0, MAX_SIDE)
    sizes = sides[:, 0].long() * sides[:, 1]
    fits = (sides == shapes).all(1) & (starts >= 0) & (starts <= length - sizes)
    bad = flag_invalid(fits.all() & (sizes.sum() == length), BAD_LEVELS)
    one_row = torch.zeros_like(shapes)
    one_row[0, 0].fill_(1)
    one_row[0, 1].fill_(length)
    shapes, starts = torch.where(bad, one_row, shapes), torch.where(bad, 0, starts)
    output = run(value, shapes, starts.to(shapes.dtype), locations, weights)
    return torch.where(bad, torch.nan, output)


_last_checked: list[tuple[Tensor, Tensor | None, tuple[int, ...], Tensor]] = []


def _remembered_starts(shapes: Tensor, starts: Tensor | None, length: int) -> Tensor:
    """Return `_checked_starts`, without a wait if the last call had the same tables.

    A model gives all its layers the same tables, so only the first layer waits for the device.
    """
    tables = [shapes] if starts is None else [shapes, starts]
    if torch.is_inference_mode_enabled() or any(table.is_inference() for table in tables):
        return _checked_starts(shapes, starts, length)
    state = (length, *[write_count(table) for table in tables])
    for known_shapes, known_starts, known_state, checked in _last_checked:
        if known_shapes is shapes and known_starts is starts and known_state == state:
            return checked
    checked = _checked_starts(shapes, starts, length)
    _last_checked[:] = [(shapes, starts, state, checked)]
    return checked


@library_op("checked_level_starts", fake=lambda shapes: shapes.new_empty(shapes.shape[0]))
def _checked_starts(shapes: Tensor, starts: Tensor | None, length: int) -> Tensor:
    """Return each level's start, once the tables are known to fit a value of this `length`.

    It reads values, so it is a `torch.library` op: compiled and exported programs check their
    tables too.
    """
    levels = shapes.tolist()
    sizes = [height * width for height, width in levels]
    if length > MAX_LENGTH:
        raise ValueError(f"value has a length of {length}, and the limit is {MAX_LENGTH}")
    if not all(0 <= side <= MAX_SIDE for level in levels for side in level):
        raise ValueError(f"spatial_shapes {levels} must hold sizes from 0 to {MAX_SIDE}")
    if sum(sizes) != length:
        raise ValueError(
            f"spatial_shapes {levels} adds up to {sum(sizes)}, but value has a length of {length}"
        )
    if starts is None:
        return shapes.new_tensor([0, *itertools.accumulate(sizes)][:-1])
    for level, (start, size) in enumerate(zip(starts.tolist(), sizes, strict=True)):
        if not 0 <= start <= length - size:
            raise ValueError(
                f"level_start_index[{level}] is {start}, which puts that level's {size} rows "
                f"outside value's length of {length}"
            )
    return starts.to(shapes.dtype, copy=True, memory_format=torch.contiguous_format)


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
    check_shape("spatial_shapes", shapes, levels, 2)
    check_same_device(query=offsets, reference_points=reference_points, spatial_shapes=shapes)
    # Torch 2.6 cannot export a slice of an axis that may have any size.
    anchors = widen(reference_points).unsqueeze(2).unsqueeze(4)
    if anchors.shape[-1] == 2:
        return anchors + widen(offsets) / shapes.flip(1)[:, None]
    return anchors[..., :2] + widen(offsets) / points * anchors[..., 2:] * 0.5
