"""Neighbour tables: the (input row, output row) pairs of each kernel tap."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends.geometry import Geometry, distinct_sites, site_keys
from compat.backends.reference import backend


class Pairs(NamedTuple):
    out_indices: Tensor
    in_rows: Tensor
    out_rows: Tensor
    tap_counts: list[int]


def pairs_of(geometry: Geometry) -> Pairs:
    return geometry.tables(backend.name, _build)


@backend.kernel("sparse_output_sites")
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return pairs_of(geometry).out_indices


def _build(geometry: Geometry) -> Pairs:
    columns, present = _reached_sites(geometry)
    limits = (geometry.batch_size, *geometry.out_shape)
    if geometry.kind == "submanifold":
        neighbours, found = _find_neighbours(site_keys(columns, limits))
        present = present & found
        taps, out_rows = present.nonzero().unbind(1)
        return Pairs(geometry.in_indices, neighbours[taps, out_rows], out_rows, _count(present))
    taps, in_rows = present.nonzero().unbind(1)
    reached = torch.stack([column[taps, in_rows] for column in columns], 1)
    out_indices, out_rows = distinct_sites(reached, limits)
    return Pairs(out_indices.int(), in_rows, out_rows, _count(present))


def _reached_sites(geometry: Geometry) -> tuple[list[Tensor], Tensor]:
    """For each tap and input row: the site at the tap's other end, and whether there is one."""
    window, indices = geometry.window, geometry.in_indices.long()
    taps = torch.tensor(list(itertools.product(*map(range, window.size))), device=indices.device)
    columns = [indices[:, 0].expand(len(taps), -1)]
    present = torch.ones_like(columns[0], dtype=torch.bool)
    for axis, size in enumerate(geometry.out_shape):
        shift = taps[:, axis, None] * window.dilation[axis] - window.padding[axis]
        position, stride = indices[:, 1 + axis], window.stride[axis]
        if geometry.kind == "strided":
            present &= (position - shift) % stride == 0
            reached = (position - shift) // stride
        else:
            reached = position * stride + shift
        present &= (reached >= 0) & (reached < size)
        columns.append(reached.clamp(0, size - 1))
    return columns, present


def _find_neighbours(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The first row at each `[tap, row]` key, and whether one is there."""
    centre, rows = len(keys) // 2, keys.shape[1]
    own_keys, order = keys[centre].sort(stable=True)
    places = torch.searchsorted(own_keys, keys).clamp(max=rows - 1)
    neighbours = order[places]
    neighbours[centre] = torch.arange(rows, device=keys.device)
    return neighbours, own_keys[places] == keys


def _count(present: Tensor) -> list[int]:
    # Under torch.func, torch 2.6 cannot run tolist().
    return [int(count) for count in present.sum(1).cpu()]
