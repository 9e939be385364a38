"""Neighbour tables in plain torch: the (input row, output row) pairs of each kernel tap."""

from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat.backends._shared.sparse.site_keys import distinct_sites, site_keys
from compat.backends.geometry import Geometry


class Pairs(NamedTuple):
    """A geometry's output sites, and the (input row, output row) pairs that its taps join.

    `in_rows` and `out_rows` are int64 `[pairs]`, tap after tap, and `tap_counts` says how many each
    tap has.
    """

    out_indices: Tensor
    in_rows: Tensor
    out_rows: Tensor
    tap_counts: list[int]


def pairs_of(geometry: Geometry) -> Pairs:
    """Return a geometry's pairs, which are built on first use and kept with it."""
    refuse_onnx("tables of sparse pairs")
    return geometry.tables("pairs", _build)


def _build(geometry: Geometry) -> Pairs:
    columns, present = _reached_sites(geometry)
    limits = (geometry.batch_size, *geometry.out_shape)
    if geometry.kind == "submanifold":
        neighbours, found = _find_neighbours(site_keys(columns, limits).flatten(0, -2))
        places, counts = _places(present & found)
        in_rows = neighbours.flatten().index_select(0, places)
        return Pairs(geometry.in_indices, in_rows, places % present.shape[1], counts)

    places, counts = _places(present)
    taps, in_rows = places // present.shape[1], places % present.shape[1]
    reached = [columns[0].index_select(0, in_rows)]
    later_taps = geometry.window.volume
    for size, column in zip(geometry.window.size, columns[1:], strict=True):
        later_taps //= size
        reached.append(column.view(size, len(columns[0]))[taps // later_taps % size, in_rows])
    out_indices, out_rows = distinct_sites(torch.stack(reached, 1), limits)
    return Pairs(out_indices.int(), in_rows, out_rows, counts)


def _reached_sites(geometry: Geometry) -> tuple[list[Tensor], Tensor]:
    """Return the site at the other end of each tap of each input row, and whether it exists.

    The sites' columns broadcast to `[*kernel, rows]`, and the flags are `[taps, rows]`.
    """
    window = geometry.window
    sample, *positions = geometry.in_indices.long().unbind(1)
    columns, present = [sample], None
    for axis, (position, end) in enumerate(zip(positions, geometry.out_shape, strict=True)):
        first, step, stride = -window.padding[axis], window.dilation[axis], window.stride[axis]
        shift = torch.arange(first, first + window.size[axis] * step, step, device=sample.device)
        shift = shift.view(-1, *[1] * (len(positions) - axis))
        if geometry.kind == "strided":
            moved = position - shift
            reached = (moved // stride).clamp(0, end - 1)
            inside = reached * stride == moved
        else:
            moved = shift.add(position, alpha=stride)
            reached = moved.clamp(0, end - 1)
            inside = reached == moved
        columns.append(reached)
        present = inside if present is None else present & inside
    assert present is not None
    return columns, present.flatten(0, -2)


def _find_neighbours(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first row at each `[tap, row]` key, and whether one is there."""
    centre, rows = len(keys) // 2, keys.shape[1]
    own_keys, order = keys[centre].sort(stable=True)
    # Without the last key, one that lies beyond all of them still gets a place that exists.
    places = torch.searchsorted(own_keys[:-1], keys.contiguous())
    found = own_keys[places] == keys
    neighbours = order[places]
    neighbours[centre] = torch.arange(rows, device=keys.device)
    return neighbours, found


def _places(present: Tensor) -> tuple[Tensor, list[int]]:
    """Return the flat places of the set flags, and each tap's count, with a single wait."""
    # Under torch.func, torch 2.6 cannot run tolist().
    counts = [int(count) for count in present.sum(1).cpu()]
    ranks = torch.arange(1, sum(counts) + 1, device=present.device)
    return torch.searchsorted(present.flatten().cumsum(0), ranks), counts
