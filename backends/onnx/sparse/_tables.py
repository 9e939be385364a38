"""Finds a geometry's neighbours, as a table `[taps, rows]` that holds a row or -1."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.geometry import Geometry
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    constant,
    full,
    given,
    op,
    run,
    run_all,
    stack,
    where,
)
from compat.backends.onnx.sparse._sites import distinct_keys, first_rows, keys_of

KEYS_FIT = Limit(
    "a grid of at most 2⁵⁰ cells",
    lambda geometry: max(math.prod(geometry.in_shape), math.prod(geometry.out_shape)) <= 2**50,
)


class Spread(NamedTuple):
    """A strided or transposed layer's output sites, and the one that each input feeds by a tap."""

    sites: Tensor
    targets: Tensor


def _columns(geometry: Geometry) -> list[Value]:
    sites = given(geometry.in_indices).long()
    return [sites[:, column] for column in range(1 + len(geometry.in_shape))]


def _offsets(geometry: Geometry) -> list[Value]:
    """Return for each axis `tap * dilation - padding`, along that axis of `[*window, 1]`.

    So most work is done once for each tap of an axis, and not for each tap of the window.
    """
    window, offsets = geometry.window, []
    for axis, size in enumerate(window.size):
        steps = [tap * window.dilation[axis] - window.padding[axis] for tap in range(size)]
        offsets.append(constant(steps).reshape(size, *[1] * (len(window.size) - axis)))
    return offsets


def _is_inside(axes: Sequence[Value], shape: Sequence[int]) -> Value:
    flags = ((axis >= 0) & (axis < size) for axis, size in zip(axes, shape, strict=True))
    return reduce(operator.and_, flags)


def first_at_site(geometry: Geometry) -> Value:
    """Return for each input row the first row at its site."""
    own = _columns(geometry)
    return first_rows(own, own, geometry.in_shape)


def neighbours_of(geometry: Geometry) -> Tensor:
    """Return the row that each tap of a submanifold reads for each row."""

    def build(_: object) -> Tensor:
        (sample, *axes), shape = _columns(geometry), geometry.in_shape
        moved = [axis + offset for axis, offset in zip(axes, _offsets(geometry), strict=True)]
        rows, taps = sample.size(0), geometry.window.volume
        held = [axis.clamp(0, size - 1) for axis, size in zip(moved, shape, strict=True)]
        found = first_rows([sample, *axes], [sample, *held], shape)
        found = where(_is_inside(moved, shape) & (found < rows), found, -1).reshape(taps, rows)
        found = where(arange(taps)[:, None].eq(taps // 2), arange(rows), found)
        return run(found, (taps, geometry.in_indices.shape[0]))

    return geometry._in_sites.kept(("onnx", geometry.window), build)


def spread_of(geometry: Geometry) -> Spread:
    """Return the sorted output sites of a strided or transposed geometry, and their inputs."""
    return geometry.tables("onnx", _spread)


def _spread(geometry: Geometry) -> Spread:
    (sample, *axes), shape = _columns(geometry), geometry.out_shape
    steps = list(zip(axes, _offsets(geometry), geometry.window.stride, strict=True))
    if geometry.kind == "transposed":
        reached = [axis * stride + offset for axis, offset, stride in steps]
    else:
        starts = [(axis - offset, stride) for axis, offset, stride in steps]
        reached = [where((start % stride).eq(0), start // stride, -1) for start, stride in starts]
    pairs = _is_inside(reached, shape).flatten().nonzero()
    keys = keys_of([sample, *reached], shape).flatten().take(pairs)
    distinct, targets = distinct_keys(keys, shape)
    taps = geometry.window.volume
    table = op("ScatterElements", full(-1, taps * sample.size(0)), pairs, targets)
    columns = [distinct // math.prod(shape)]
    columns += [distinct // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    sites = Result(stack(columns, 1), ("sites", len(columns)), torch.int32)
    by_tap = Result(table.reshape(taps, sample.size(0)), (taps, geometry.in_indices.shape[0]))
    return Spread(*run_all(sites, by_tap, feed_layers=True))
