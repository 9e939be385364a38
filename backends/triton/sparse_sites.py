"""Ops that sort sites, list the sites that a window reaches, and find each row's neighbours.

`limits` is the batch size and then the grid of the sites that are sought. `window` holds size,
stride, padding and dilation for each axis in turn. It is read `inward` from the fine grid to the
coarse one, or else outward.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows

MAX_AXES = 4
_RUN = 1024


def tile() -> int:
    return tile_rows(128)


def tap_block(taps: int) -> int:
    return block_for(taps, 32, 2)


def _key_dtype(limits: Sequence[int]) -> torch.dtype:
    """Short keys sort in half the passes. The largest value is kept free, to stand for no site."""
    return torch.int32 if math.prod(limits) < 2**31 else torch.int64


def _grid(limits: Sequence[int]) -> tuple[int, ...]:
    axes = len(limits) - 1
    return *limits[1:], *[1] * (MAX_AXES - axes), axes


def _window_constants(window: Sequence[int], inward: bool) -> tuple[int, ...]:
    sizes, fields = window[::4], []
    for axis in range(len(sizes)):
        fields += [*window[4 * axis : 4 * axis + 4], math.prod(sizes[axis + 1 :])]
    packed = sum(field << 32 * place for place, field in enumerate(fields))
    taps = math.prod(sizes)
    return packed, inward, taps, tile(), tap_block(taps)


def _most_reached(window: Sequence[int], inward: bool) -> int:
    """Inward, only every so many taps of an axis land on a site: 8 of 27 when a grid is halved."""
    axes = zip(window[::4], window[1::4], window[3::4], strict=True)
    return math.prod(cdiv(k, s // math.gcd(s, d) if inward else 1) for k, s, d in axes)


def _fake_sorted(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    keys = indices.new_empty(indices.shape[0], dtype=_key_dtype(limits))
    return keys, torch.empty_like(keys, dtype=torch.int64)


@library_op("triton_sort_sites", fake=_fake_sorted)
def sort_sites(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The sorted keys, and the row that owns each."""
    rows = indices.shape[0]
    keys = indices.new_empty(rows, dtype=_key_dtype(limits))
    launch("sites.pack", cdiv(rows, _RUN), indices.contiguous(), keys, rows, *_grid(limits), _RUN)
    keys, owners = keys.sort(stable=True)
    return keys, owners


def _new_links(keys: Tensor, *_: Any) -> Tensor:
    return keys.new_empty(keys.shape[0], 2, dtype=torch.int32)


@library_op("triton_link_sites", fake=_new_links)
def link_sites(keys: Tensor, owners: Tensor) -> Tensor:
    """For each row: the next row at its site or -1, and whether an earlier one is there."""
    links, rows = _new_links(keys), keys.shape[0]
    launch("sites.link", cdiv(rows, _RUN), keys, owners, links, rows, _RUN)
    return links


def _fake_reached(indices: Tensor, limits: Sequence[int], *_: Any) -> tuple[Tensor, Tensor]:
    rows = torch.library.get_ctx().new_dynamic_size()
    return indices.new_empty(rows, len(limits)), indices.new_empty(rows, dtype=_key_dtype(limits))


@library_op("triton_reach_sites", fake=_fake_reached)
def reach_sites(
    indices: Tensor, limits: Sequence[int], window: Sequence[int], inward: bool
) -> tuple[Tensor, Tensor]:
    """The distinct sites that the rows reach, sorted, and their keys."""
    rows, slots, dtype = indices.shape[0], _most_reached(window, inward), _key_dtype(limits)
    # One place more than is filled, so that the last distinct key is always the filler.
    reached = indices.new_full((rows * slots + 1,), torch.iinfo(dtype).max, dtype=dtype)
    args = indices.contiguous(), reached, rows, *_grid(limits), *_window_constants(window, inward)
    launch("sites.list_reached", cdiv(rows, tile()), *args, slots, num_warps=16)
    keys = torch.unique(reached)[:-1]  # The only wait for the device.
    count = keys.shape[0]
    if count >= 2**31:
        raise ValueError(f"the layer reaches {count} sites, and the limit is {2**31 - 1}")
    sites = indices.new_empty(count, len(limits))
    launch("sites.unpack", cdiv(count, _RUN), keys, sites, count, *_grid(limits), _RUN)
    return sites, keys


def _new_neighbours(indices: Tensor, window: Sequence[int], *_: Any) -> tuple[Tensor, ...]:
    rows, taps = indices.shape[0], math.prod(window[::4])
    counts = indices.new_empty(taps * cdiv(rows, tile()))
    return indices.new_empty(rows, taps), indices.new_empty(rows), counts


@library_op("triton_find_neighbours", fake=_new_neighbours)
def find_neighbours(
    indices: Tensor,
    window: Sequence[int],
    inward: bool,
    submanifold: bool,
    limits: Sequence[int],
    keys: Tensor,
    owners: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The `[rows, taps]` neighbours, a number to sort each row by, and each tile's counts."""
    neighbours, masks, counts = _new_neighbours(indices, window)
    rows, known = indices.shape[0], keys.shape[0]
    tensors = indices.contiguous(), keys, owners, neighbours, masks, counts
    sizes = known, 1 << known.bit_length() >> 1, rows, *_grid(limits)
    constants = *_window_constants(window, inward), submanifold
    launch("sites.find_neighbours", cdiv(rows, tile()), *tensors, *sizes, *constants, num_warps=16)
    return neighbours, masks, counts
