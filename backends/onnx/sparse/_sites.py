"""Looks sites up, and finds the distinct ones, through two small tables in place of a sort.

One table has an entry for each place in the grid's plane, which is its last two axes. The second
has one for each depth of the columns that hold a site.
"""

import math
from collections.abc import Sequence

import torch

from compat.backends.onnx._graph import Value, arange, concat, constant, full, op, ops
from compat.backends.onnx._rows import reduced_into, running_totals

# Larger grids are searched by `Unique`, which is slower but holds nothing of their size.
_LARGEST_PLANE, _LARGEST_DEPTH = 2**24, 2**8


def keys_of(columns: Sequence[Value], shape: Sequence[int]) -> Value:
    """Pack a sample's number, and then a coordinate for each axis, into one integer."""
    keys = columns[0]
    for column, size in zip(columns[1:], shape, strict=True):
        keys = keys * size + column
    return keys


def _plane_and_depth(shape: Sequence[int]) -> tuple[int, int]:
    return math.prod(shape[-2:]), math.prod(shape[:-2])


def _fits_tables(shape: Sequence[int]) -> bool:
    plane, depth = _plane_and_depth(shape)
    return plane <= _LARGEST_PLANE and depth <= _LARGEST_DEPTH


def _sample_count(samples: Value) -> Value:
    return concat([samples, constant([0])]).amax(0) + 1


def first_rows(own: list[Value], wanted: list[Value], shape: Sequence[int]) -> Value:
    """Return the first of the sites `own` at each site that is `wanted`, or else their number."""
    rows, depth_shape, plane_shape = own[0].size(0), shape[:-2], shape[-2:]
    (plane, depth), cut = _plane_and_depth(shape), 1 + len(depth_shape)

    def table(size: Value, places: Value) -> Value:
        numbers = arange(rows).to(torch.int32)
        return reduced_into(full(rows.to(torch.int32), size), places, numbers, "min")

    if not _fits_tables(shape):
        asked = keys_of(wanted, shape)
        both = concat([keys_of(own, shape), asked.flatten()])
        distinct, _, groups = ops("Unique", both, dtypes=[torch.int64] * 3)
        found = table(distinct.size(0), groups[:rows]).take(groups[rows:])
        return found.reshape_to(asked.shape()).long()
    own_place, place = (keys_of([site[0], *site[cut:]], plane_shape) for site in (own, wanted))
    columns = table(_sample_count(own[0]) * plane, own_place)
    if not depth_shape:
        return columns.take(place).long()
    own_cell = keys_of([columns.take(own_place).long(), *own[1:cut]], depth_shape)
    cell = keys_of([columns.take(place).long(), *wanted[1:cut]], depth_shape)
    return table((rows + 1) * depth, own_cell).take(cell).long()


def distinct_keys(keys: Value, shape: Sequence[int]) -> tuple[Value, Value]:
    """Return the distinct ones of these sites' keys in order, and each key's place among them."""
    if not _fits_tables(shape):
        distinct, _, places = ops("Unique", keys, dtypes=[torch.int64] * 3)
        return distinct, places
    plane, depth = _plane_and_depth(shape)
    layer = keys // plane
    sample = layer // depth
    samples = _sample_count(sample)
    used, column = _ranked(sample * plane + keys - layer * plane, samples * plane)
    # The second table goes by sample, then depth, then column, which is the order of the keys.
    widths = reduced_into(full(0, samples), used // plane, full(1, used.size(0)), "add")
    skipped = (running_totals(widths) - widths) * (depth - 1)
    cell = skipped.take(sample) + (layer - sample * depth) * widths.take(sample) + column
    cells, places = _ranked(cell, used.size(0) * depth)
    return reduced_into(full(0, cells.size(0)), places, keys, "max"), places


def _ranked(numbers: Value, limit: Value) -> tuple[Value, Value]:
    """Return the distinct numbers under `limit` in order, and each number's place among them."""
    table = full(constant(0, torch.int32), limit)
    marks = reduced_into(table, numbers, full(constant(1, torch.int32), numbers.size(0)), "max")
    distinct = (marks > 0).nonzero()
    places = op("ScatterElements", table, distinct, arange(distinct.size(0)).to(torch.int32))
    return distinct, places.take(numbers).long()
