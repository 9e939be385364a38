"""Finds a geometry's neighbours, as a table `[taps, rows]` that holds a row or -1."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.geometry import Geometry
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    constant,
    full,
    given,
    op,
    ops,
    run,
    run_all,
    stack,
    where,
)
from compat.backends.onnx._rows import reduced_into

# Larger grids are searched by `Unique`, which is slower but holds nothing of their size.
_LARGEST_PLANE, _LARGEST_DEPTH = 2**24, 2**8

KEYS_FIT = Limit(
    "a grid of at most 2⁵⁰ cells",
    lambda geometry: max(math.prod(geometry.in_shape), math.prod(geometry.out_shape)) <= 2**50,
)


class Spread(NamedTuple):
    """A strided or transposed layer's output sites, and the one that each input feeds by a tap."""

    sites: Tensor
    targets: Tensor


def _keys(columns: Sequence[Value], shape: Sequence[int]) -> Value:
    """Pack a sample's number, and then a coordinate for each axis, into one integer."""
    keys = columns[0]
    for column, size in zip(columns[1:], shape, strict=True):
        keys = keys * size + column
    return keys


def _columns(geometry: Geometry) -> list[Value]:
    sites = given(geometry.in_indices).long()
    return [sites[:, column] for column in range(1 + len(geometry.in_shape))]


def _offsets(geometry: Geometry) -> list[Value]:
    """Return for each axis `tap * dilation - padding`, as `[taps, 1]`."""
    window = geometry.window
    by_axis = zip(*itertools.product(*map(range, window.size)), strict=True)
    return [
        constant([[tap * gap - padding] for tap in taps])
        for taps, gap, padding in zip(by_axis, window.dilation, window.padding, strict=True)
    ]


def _is_inside(axes: Sequence[Value], shape: Sequence[int]) -> Value:
    first, *others = ((axis >= 0) & (axis < size) for axis, size in zip(axes, shape, strict=True))
    for other in others:
        first = first & other
    return first


def _first_rows(own: list[Value], wanted: list[Value], shape: Sequence[int]) -> Value:
    """Return the first of the sites `own` at each site that is `wanted`, or else their number.

    One table gives a column of the grid for each place in its plane, the last two axes. A second
    gives the row at each depth of such a column.
    """
    rows, depth_shape, plane_shape = own[0].size(0), shape[:-2], shape[-2:]
    plane, depth, cut = math.prod(plane_shape), math.prod(depth_shape), 1 + len(depth_shape)

    def table(size: Value, places: Value) -> Value:
        numbers = arange(rows).to(torch.int32)
        return reduced_into(full(rows.to(torch.int32), size), places, numbers, "min")

    if plane > _LARGEST_PLANE or depth > _LARGEST_DEPTH:
        asked = _keys(wanted, shape)
        both = concat([_keys(own, shape), asked.flatten()])
        distinct, _, groups = ops("Unique", both, dtypes=[torch.int64] * 3)
        found = table(distinct.size(0), groups[:rows]).take(groups[rows:])
        return found.reshape_to(asked.shape()).long()
    samples = concat([own[0], constant([0])]).amax(0) + 1
    own_place, place = (_keys([site[0], *site[cut:]], plane_shape) for site in (own, wanted))
    columns = table(samples * plane, own_place)
    if not depth_shape:
        return columns.take(place).long()
    own_cell = _keys([columns.take(own_place).long(), *own[1:cut]], depth_shape)
    cell = _keys([columns.take(place).long(), *wanted[1:cut]], depth_shape)
    return table((rows + 1) * depth, own_cell).take(cell).long()


def first_at_site(geometry: Geometry) -> Value:
    """Return for each input row the first row at its site."""
    own = _columns(geometry)
    return _first_rows(own, own, geometry.in_shape)


def neighbours_of(geometry: Geometry) -> Tensor:
    """Return the row that each tap of a submanifold reads for each row."""

    def build(_: object) -> Tensor:
        (sample, *axes), shape = _columns(geometry), geometry.in_shape
        moved = [axis + offset for axis, offset in zip(axes, _offsets(geometry), strict=True)]
        is_inside, rows = _is_inside(moved, shape), sample.size(0)
        wanted = [sample, *(where(is_inside, axis, 0) for axis in moved)]
        found = _first_rows([sample, *axes], wanted, shape)
        found = where(is_inside & (found < rows), found, -1)
        taps = geometry.window.volume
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
    is_inside = _is_inside(reached, shape)
    pairs = is_inside.flatten().nonzero()
    keys = _keys([sample, *reached], shape).flatten().take(pairs)
    distinct, _, targets = ops("Unique", keys, dtypes=[torch.int64] * 3)
    taps = geometry.window.volume
    table = op("ScatterElements", full(-1, taps * sample.size(0)), pairs, targets)
    columns = [distinct // math.prod(shape)]
    columns += [distinct // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    sites = Result(stack(columns, 1), ("sites", len(columns)), torch.int32)
    by_tap = Result(table.reshape_to(is_inside.shape()), (taps, geometry.in_indices.shape[0]))
    return Spread(*run_all(sites, by_tap, feed_layers=True))
