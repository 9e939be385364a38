"""BEVFormer-base: a plan of 200 by 200 cells, and six cameras of 928 by 1,600 pixels."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from compat._bench.models._inputs import count, normal, off_the_pixels, raw_normal, size
from compat._bench.models.layer import Layer
from compat._ops.attention.deformable import deformable_attention
from compat.dispatch import Draw

_HEADS, _DEPTH = 8, 32
_PLAN = [(200, 200)]
_CAMERA = [(116, 200), (58, 100), (29, 50), (15, 25)]


def _arguments(
    levels: list[tuple[int, int]], batch: int, queries: int, points: int, draw: Draw
) -> tuple[Any, ...]:
    levels = [(size(height), size(width)) for height, width in levels]
    shapes = torch.tensor(levels, device="cpu")
    each = batch, count(queries), _HEADS, len(levels), points
    sides = shapes.flip(1)[:, None]
    # A query looks around one place, and some of its points fall outside the level.
    centres = raw_normal(draw, *each[:2], 1, 1, 1, 2).mul(1.7).sigmoid() * sides
    pixels = off_the_pixels(raw_normal(draw, *each, 2).mul_(2).add_(centres))
    locations = draw.floats(pixels.add_(0.5).div_(sides), torch.float32)  # As under autocast.
    weights = raw_normal(draw, *each).flatten(3).softmax(3).view(each)
    value = normal(draw, batch, sum(map(math.prod, levels)), _HEADS, _DEPTH)
    return value, shapes, None, locations, draw.floats(weights)


def _map_by_map(
    value: Tensor, shapes: Tensor, starts: None, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attend one map at a time. For all six cameras, the reference would keep over 12 GiB."""
    parts = zip(value.split(1), locations.split(1), weights.split(1), strict=True)
    attend = partial(
        checkpoint, deformable_attention, use_reentrant=False, preserve_rng_state=False
    )
    return torch.cat([attend(part, shapes, starts, *samples) for part, *samples in parts])


def _attention(levels: list[tuple[int, int]], batch: int, queries: int, points: int) -> Layer:
    make = partial(_arguments, levels, batch, queries, points)
    return Layer("deformable_attention", make, piecewise=_map_by_map)


LAYERS = {
    "temporal attention": _attention(_PLAN, batch=2, queries=40_000, points=4),
    "camera attention": _attention(_CAMERA, batch=6, queries=9_600, points=8),
    "decoder attention": _attention(_PLAN, batch=1, queries=900, points=4),
}
