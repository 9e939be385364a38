"""A geometry's neighbour tables, each built when first needed. `_jit/tables.py` has the layout."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import old_gpu
from compat.backends.triton.sparse_sites import (
    MAX_AXES,
    find_neighbours,
    link_sites,
    reach_sites,
    sort_sites,
    tap_block,
    tile,
)

_Part = TypeVar("_Part")

MAX_TAPS = 4096


def geometry_is_too_large(geometry: Geometry) -> Iterator[str]:
    if geometry.has_tables(backend.name):
        return
    window = geometry.window
    if not 1 <= len(geometry.in_shape) <= MAX_AXES:
        yield f"the grid must have 1 to {MAX_AXES} axes"
    if window.volume > MAX_TAPS:
        yield f"the window has more than {MAX_TAPS} taps"
    if any(padding >= 2**31 for padding in window.padding):
        yield "the window reaches further than an int32"
    cells = max(math.prod(geometry.in_shape), math.prod(geometry.out_shape))
    if max(geometry.batch_size, 1) * cells >= 2**63:
        yield "a site of this grid needs a key of more than 63 bits"


def _declines(indices: Tensor, geometry: Geometry) -> list[str]:
    return [*old_gpu(indices), *geometry_is_too_large(geometry)]


@backend.kernel("sparse_output_sites", declines=_declines, limits="up to 4 axes and 4,096 taps")
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return _outputs(geometry)[0]


def _kept(build: Callable[[Geometry], _Part]) -> Callable[[Geometry], _Part]:
    """Build it once for each geometry, and keep it there."""

    def part(geometry: Geometry) -> _Part:
        parts: dict[str, _Part] = geometry.tables(backend.name, lambda _: {})
        if build.__name__ not in parts:
            parts[build.__name__] = build(geometry)
        return parts[build.__name__]

    return part


def _window(geometry: Geometry) -> list[int]:
    window = geometry.window
    axes = zip(window.size, window.stride, window.padding, window.dilation, strict=True)
    return [number for axis in axes for number in axis]


@_kept
def _inputs(geometry: Geometry) -> tuple[Tensor, Tensor]:
    return sort_sites(geometry.in_indices, [geometry.batch_size, *geometry.in_shape])


@_kept
def _outputs(geometry: Geometry) -> tuple[Tensor, Tensor]:
    limits = [geometry.batch_size, *geometry.out_shape]
    found = reach_sites(geometry.in_indices, limits, _window(geometry), geometry.kind == "strided")
    geometry.out_indices = found[0]  # Or a preferred backend would build its tables to find them.
    return found


@_kept
def links_of(geometry: Geometry) -> Tensor:
    """The chains of input rows that share a site."""
    return link_sites(*_inputs(geometry))


def _sorted_by_taps(neighbours: Tensor, masks: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    return neighbours, masks.argsort(stable=True), counts


@_kept
def _inputs_of_outputs(geometry: Geometry) -> tuple[Tensor, ...]:
    submanifold = geometry.kind == "submanifold"
    indices = geometry.in_indices if submanifold else _outputs(geometry)[0]
    limits, inward = [geometry.batch_size, *geometry.in_shape], geometry.kind == "transposed"
    window, (keys, owners) = _window(geometry), _inputs(geometry)
    return _sorted_by_taps(
        *find_neighbours(indices, window, inward, submanifold, limits, keys, owners)
    )


@_kept
def _outputs_of_inputs(geometry: Geometry) -> tuple[Tensor, ...]:
    limits, inward = [geometry.batch_size, *geometry.out_shape], geometry.kind == "strided"
    window, keys = _window(geometry), _outputs(geometry)[1]
    return _sorted_by_taps(
        *find_neighbours(geometry.in_indices, window, inward, False, limits, keys, None)
    )


@_kept
def table_to_outputs(geometry: Geometry) -> Tensor:
    neighbours, order, _ = _inputs_of_outputs(geometry)
    links = None if geometry.kind == "submanifold" else links_of(geometry)
    return _arrange(neighbours, order, links, False)


@_kept
def table_to_inputs(geometry: Geometry) -> Tensor:
    if geometry.kind == "submanifold":
        neighbours, order, _ = _inputs_of_outputs(geometry)
        return _arrange(neighbours, order, links_of(geometry), True)
    neighbours, order, _ = _outputs_of_inputs(geometry)
    return _arrange(neighbours, order, None, False)


@_kept
def pairs_of(geometry: Geometry) -> tuple[Tensor, Tensor]:
    """Every (input, output), or a submanifold's (output, input), and where each tap's begin.

    They come from the side on which a row has at most one neighbour for each tap.
    """
    find = _inputs_of_outputs if geometry.kind == "submanifold" else _outputs_of_inputs
    neighbours, _, counts = find(geometry)
    return _list_pairs(neighbours, counts)


def _new_table(neighbours: Tensor, *_: Any) -> Tensor:
    rows, taps = neighbours.shape
    lines = 1 + taps + cdiv(2 + 2 * taps, tile())
    return neighbours.new_zeros(cdiv(rows, tile()), lines * tile())


@library_op("triton_arrange_neighbours", fake=_new_table)
def _arrange(neighbours: Tensor, order: Tensor, links: Tensor | None, mirror: bool) -> Tensor:
    table, (rows, taps) = _new_table(neighbours), neighbours.shape
    args = neighbours, order, links, table, table.shape[1], rows
    launch("tables.arrange", len(table), *args, mirror, taps, tile(), tap_block(taps), num_warps=8)
    return table


def _new_pairs(neighbours: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    # Room for every pair that could exist, since learning their number would wait for the device.
    starts = neighbours.new_zeros(neighbours.shape[1] + 1, dtype=torch.int64)
    return neighbours.new_zeros(neighbours.numel(), 2), starts


@library_op("triton_list_pairs", fake=_new_pairs)
def _list_pairs(neighbours: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    (pairs, starts), (rows, taps) = _new_pairs(neighbours), neighbours.shape
    args = neighbours, counts.cumsum(0), pairs, starts, rows
    launch(
        "tables.list_pairs", cdiv(rows, tile()), *args, taps, tile(), tap_block(taps), num_warps=8
    )
    return pairs, starts
