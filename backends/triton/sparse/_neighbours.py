"""Ops that build neighbour tables. `_jit/sparse/geometry.py` describes their layout.

`limits` and `window` mean what they do in `_sites.py`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton.sparse._sites import grid_arguments, tap_block, window_arguments


def _warps(tile: int) -> int:
    return min(tile // 8, 16)


def _new_table(indices: Tensor, window: Sequence[int], tile: int) -> tuple[Tensor, Tensor]:
    tiles, taps = cdiv(indices.shape[0], tile), math.prod(window[::4])
    lines = 1 + taps + cdiv(2 + 2 * taps, tile)
    return indices.new_empty(tiles, lines, tile), indices.new_empty(taps * tiles)


@library_op("triton_find_neighbours", fake=_new_table)
def find_neighbours(
    indices: Tensor,
    window: Sequence[int],
    tile: int,
    by_taps: bool,
    direction: str,
    limits: Sequence[int],
    keys: Tensor,
    owners: Tensor | None,
    ends: Tensor | None,
    links: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return the tiled table of the rows' neighbours, and each tap's number of pairs in each tile.

    `direction` is "inward", "outward", "submanifold", or "mirror", which undoes a submanifold.
    With `by_taps`, rows with like taps share a tile, so that it can skip the others.
    """
    table, pair_counts = _new_table(indices, window, tile)
    rows, known, tiles = indices.shape[0], keys.shape[0], table.shape[0]
    first_step = (1 << known.bit_length()) // 2  # Of the binary search through the keys.
    search = (
        *(keys, owners, ends, known, first_step, rows),
        *grid_arguments(limits),
        *window_arguments(window, direction == "inward", tile),
    )
    indices, order, warps = indices.contiguous(), None, _warps(tile)
    if by_taps:
        ranks = indices.new_empty(rows)
        launch("sparse.geometry.rank_by_taps", tiles, indices, ranks, *search, num_warps=warps)
        order = ranks.argsort(stable=True)
    kind = direction in ("submanifold", "mirror"), direction == "mirror"
    args = indices, order, links, table, pair_counts, table.stride(0), *search, *kind
    launch("sparse.geometry.find_neighbours", tiles, *args, num_warps=warps)
    return table, pair_counts


def _new_pairs(table: Tensor, pair_counts: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    # Room for every pair that could exist, since learning their number would wait for the device.
    pairs = table.new_empty(pair_counts.shape[0] * table.shape[2], 2)
    return pairs, table.new_empty(taps + 1, dtype=torch.int64)


@library_op("triton_list_pairs", fake=_new_pairs)
def list_pairs(table: Tensor, pair_counts: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Return every (row, neighbour) of a table, tap by tap, and where each tap's pairs begin."""
    pairs, starts = _new_pairs(table, pair_counts, taps)
    tiles, _, tile = table.shape
    if tiles == 0:
        return pairs, starts.zero_()
    args = table, pair_counts.cumsum(0), pairs, starts, table.stride(0), taps, tile, tap_block(taps)
    launch("sparse.geometry.list_pairs", tiles, *args, num_warps=_warps(tile))
    return pairs, starts
