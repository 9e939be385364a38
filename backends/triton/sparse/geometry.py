"""Builds a geometry's neighbour tables, each when it is first needed.

`_jit/sparse/geometry.py` describes their layout.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry
from compat.backends.triton import backend
from compat.backends.triton._launch import tile_rows
from compat.backends.triton._limits import old_gpu
from compat.backends.triton.sparse._neighbours import find_neighbours, list_pairs
from compat.backends.triton.sparse._sites import (
    MAX_AXES,
    link_sites,
    mark_sites,
    reach_sites,
    sort_sites,
    suits_a_bitmap,
)

_Part = TypeVar("_Part")

MAX_TAPS = 4096
# Sorting rows by their taps costs about as long as this many multiply-adds on tensor cores.
_WORTH_SORTING = 2**34


class _Lookup(NamedTuple):
    """Finds a site's first row: in sorted `keys`, or with `ends` in a bitmap."""

    keys: Tensor
    owners: Tensor | None = None
    ends: Tensor | None = None


def _fits(geometry: Geometry) -> bool:
    if geometry.has_tables(backend.name):
        return True
    window = geometry.window
    cells = max(math.prod(geometry.in_shape), math.prod(geometry.out_shape))
    return (
        1 <= len(geometry.in_shape) <= MAX_AXES
        and window.volume <= MAX_TAPS
        and all(padding < 2**31 for padding in window.padding)
        and max(geometry.batch_size, 1) * cells < 2**63
    )


# These are one limit, so that a layer whose tables are built pays for one test.
GEOMETRY_LIMIT = Limit(
    f"1 to {MAX_AXES} axes, at most {MAX_TAPS:,} taps, padding below 2^31, "
    "and sites that fit a key of 63 bits",
    _fits,
)


@backend.kernel(
    "sparse_output_sites",
    declines=lambda indices, geometry: old_gpu(indices),
    limits=[GEOMETRY_LIMIT],
)
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return _outputs(geometry).indices


def _kept(build: Callable[..., _Part]) -> Callable[..., _Part]:
    """Wrap `build` so that a geometry keeps its result, for each set of further arguments."""

    def part(geometry: Geometry, *options: Any) -> _Part:
        parts: dict[Any, _Part] = geometry.tables(backend.name, _no_parts)
        key = build.__name__, *options
        if key not in parts:
            parts[key] = build(geometry, *options)
        return parts[key]

    return part


def _no_parts(geometry: Geometry) -> dict[Any, Any]:
    if geometry.kind == "submanifold":  # Layers on the same sites share them, even without a key.
        return geometry._in_sites.kept((backend.name, geometry.window), lambda _: {})
    return {}


def _window(geometry: Geometry) -> list[int]:
    window = geometry.window
    axes = zip(window.size, window.stride, window.padding, window.dilation, strict=True)
    return [number for axis in axes for number in axis]


def _sorted(sites: Sites) -> _Lookup:
    return _Lookup(*sort_sites(sites.indices, sites.limits))


def _lookup(sites: Sites) -> _Lookup:
    return sites.kept("triton lookup", _sorted)


def _chains(sites: Sites) -> Tensor:
    lookup = _lookup(sites)
    assert lookup.owners is not None
    return link_sites(lookup.keys, lookup.owners)


def links_of(geometry: Geometry) -> Tensor | None:
    """Return the chains of input rows that share a site, or `None` if the sites are distinct."""
    sites = geometry._in_sites
    return None if sites.ordered else sites.kept("triton links", _chains)


@_kept
def _outputs(geometry: Geometry) -> Sites:
    indices, limits = geometry.in_indices, [geometry.batch_size, *geometry.out_shape]
    where = indices, limits, _window(geometry), geometry.kind == "strided"
    if suits_a_bitmap(limits, indices.shape[0]):
        sites, marks, ends = mark_sites(*where)
        lookup = _Lookup(marks, ends=ends)
    else:
        sites, keys = reach_sites(*where)
        lookup = _Lookup(keys)
    geometry.out_indices = sites  # Or a preferred backend would build its tables to find them.
    geometry._out_sites.kept("triton lookup", lambda _: lookup)
    return geometry._out_sites


def _tile_for(rows: int) -> int:
    """Return a tile's rows: few, where large tiles would leave most of a GPU idle."""
    if rows >= 2**16:
        return tile_rows(128)
    return tile_rows(64 if rows >= 2**13 else 32)


@_kept
def _table(geometry: Geometry, to_inputs: bool, by_taps: bool) -> tuple[Tensor, Tensor]:
    inputs = geometry._in_sites
    if geometry.kind == "submanifold":
        targets = sources = inputs
        direction, chained = "mirror" if to_inputs else "submanifold", to_inputs
    else:
        outputs = _outputs(geometry)
        targets, sources = (inputs, outputs) if to_inputs else (outputs, inputs)
        inward = to_inputs == (geometry.kind == "strided")
        direction, chained = "inward" if inward else "outward", not to_inputs
    tile = _tile_for(targets.indices.shape[0])
    links = links_of(geometry) if chained else None
    keys, owners, ends = _lookup(sources)
    search = sources.limits, keys, owners, ends, links
    return find_neighbours(targets.indices, _window(geometry), tile, by_taps, direction, *search)


def worth_sorting(geometry: Geometry, work_of_a_pair: int) -> bool:
    """Tell whether skipping absent taps would save more than the sort of the rows costs."""
    return geometry.in_indices.shape[0] * geometry.window.volume * work_of_a_pair >= _WORTH_SORTING


def table_of(geometry: Geometry, to_inputs: bool, by_taps: bool = False) -> Tensor:
    """Return the tiled table that leads from inputs to outputs, or back."""
    return _table(geometry, to_inputs, by_taps)[0]


@_kept
def pairs_of(geometry: Geometry, by_taps: bool) -> tuple[Tensor, Tensor]:
    """Return every pair of rows, tap by tap, and where each tap's pairs begin.

    A pair is (input, output), or (output, input) in a submanifold. They come from the side on
    which a row has at most one neighbour for each tap.
    """
    table, pair_counts = _table(geometry, geometry.kind != "submanifold", by_taps)
    return list_pairs(table, pair_counts, geometry.window.volume)
