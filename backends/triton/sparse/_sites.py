"""Ops that sort sites, and that list the sites that a window reaches.

`limits` is the batch size and then the grid of the sites that are sought. `window` holds size,
stride, padding and dilation for each axis in turn. It is read `inward` from the fine grid to the
coarse one, or else outward.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows

MAX_AXES = 4
_RUN = 1024
_REACH_ROWS = 32
# A bitmap beats a sort while it has no more words than these, and so many for each row.
_FREE_WORDS, _WORDS_FOR_A_ROW = 2**20, 64


def tap_block(taps: int) -> int:
    """Return the number of taps that a program takes at once."""
    return block_for(taps, 32, 2)


def grid_arguments(limits: Sequence[int]) -> tuple[int, ...]:
    """Return a kernel's `limit0` to `limit3`, and `AXES`."""
    axes = len(limits) - 1
    return *limits[1:], *[1] * (MAX_AXES - axes), axes


def window_arguments(window: Sequence[int], inward: bool, rows: int) -> tuple[int, ...]:
    """Return a kernel's `WINDOW`, `INWARD`, `TAPS`, `ROWS` and `BLOCK`."""
    packed, taps, block = _packed(tuple(window))
    return packed, inward, taps, rows, block


@cache
def _packed(window: tuple[int, ...]) -> tuple[int, int, int]:
    sizes = window[::4]
    fields: list[int] = []
    for axis in range(len(sizes)):
        fields += [*window[4 * axis : 4 * axis + 4], math.prod(sizes[axis + 1 :])]
    taps = math.prod(sizes)
    return sum(field << 32 * place for place, field in enumerate(fields)), taps, tap_block(taps)


def _key_dtype(limits: Sequence[int]) -> torch.dtype:
    """Return the shortest dtype for the keys, since short ones sort in half the passes.

    Its largest value is kept free, to stand for no site.
    """
    return torch.int32 if math.prod(limits) < 2**31 else torch.int64


def _most_reached(window: Sequence[int], inward: bool) -> int:
    """Return the most sites that one row can reach.

    Inward, only every so many taps of an axis land on a site: 8 of 27 when a grid is halved.
    """
    axes = zip(window[::4], window[1::4], window[3::4], strict=True)
    return math.prod(
        cdiv(size, stride // math.gcd(stride, dilation) if inward else 1)
        for size, stride, dilation in axes
    )


def _fake_sorted(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    keys = indices.new_empty(indices.shape[0], dtype=_key_dtype(limits))
    return keys, torch.empty_like(keys, dtype=torch.int64)


@library_op("triton_sort_sites", fake=_fake_sorted)
def sort_sites(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the sites' sorted keys, and the row that owns each."""
    rows = indices.shape[0]
    keys = indices.new_empty(rows, dtype=_key_dtype(limits))
    args = indices.contiguous(), keys, rows, *grid_arguments(limits), _RUN
    launch("sparse.sites.pack", cdiv(rows, _RUN), *args)
    keys, owners = keys.sort(stable=True)
    return keys, owners


def _new_links(keys: Tensor) -> Tensor:
    return keys.new_empty(keys.shape[0], 2, dtype=torch.int32)


@library_op("triton_link_sites", fake=_new_links)
def link_sites(keys: Tensor, owners: Tensor) -> Tensor:
    """Return for each row the next row at its site or -1, and whether an earlier one is there."""
    links, rows = _new_links(keys), keys.shape[0]
    launch("sparse.sites.link", cdiv(rows, _RUN), keys, owners, links, rows, _RUN)
    return links


def _fake_reached(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    rows = torch.library.get_ctx().new_dynamic_size()
    return indices.new_empty(rows, len(limits)), indices.new_empty(rows, dtype=_key_dtype(limits))


@library_op("triton_reach_sites", fake=_fake_reached)
def reach_sites(
    indices: Tensor, limits: Sequence[int], window: Sequence[int], inward: bool
) -> tuple[Tensor, Tensor]:
    """Return the distinct sites that the rows reach, sorted, and their keys."""
    rows, slots, dtype = indices.shape[0], _most_reached(window, inward), _key_dtype(limits)
    # One place more than is filled, so that the last distinct key is always the filler.
    reached = indices.new_full((rows * slots + 1,), torch.iinfo(dtype).max, dtype=dtype)
    grid, tile = grid_arguments(limits), tile_rows(_REACH_ROWS)
    args = indices.contiguous(), reached, rows, *grid, *window_arguments(window, inward, tile)
    launch("sparse.sites.list_reached", cdiv(rows, tile), *args, slots)
    keys = torch.unique(reached)[:-1]  # The only wait for the device.
    count = keys.shape[0]
    if count >= 2**31:
        raise ValueError(f"the layer reaches {count} sites, and the limit is {2**31 - 1}")
    sites = indices.new_empty(count, len(limits))
    launch("sparse.sites.unpack", cdiv(count, _RUN), keys, sites, count, *grid, _RUN)
    return sites, keys


def _words(limits: Sequence[int]) -> int:
    return math.prod(limits) // 32 + 1


def suits_a_bitmap(limits: Sequence[int], rows: int) -> bool:
    """Tell whether a bitmap of the grid would list the sites sooner than a sort."""
    return _words(limits) <= min(_FREE_WORDS + _WORDS_FOR_A_ROW * rows, 2**25)


def _fake_marked(indices: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    sites = indices.new_empty(torch.library.get_ctx().new_dynamic_size(), len(limits))
    return sites, indices.new_empty(_words(limits)), indices.new_empty(_words(limits))


@library_op("triton_mark_sites", fake=_fake_marked)
def mark_sites(
    indices: Tensor, limits: Sequence[int], window: Sequence[int], inward: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distinct sites that the rows reach, sorted, and their bitmap's two arrays."""
    rows, words = indices.shape[0], _words(limits)
    marks, ends = indices.new_zeros(words), indices.new_zeros(words)
    grid, tile = grid_arguments(limits), tile_rows(_REACH_ROWS)
    args = indices.contiguous(), marks, ends, rows, *grid, *window_arguments(window, inward, tile)
    launch("sparse.bitmap.mark_reached", cdiv(rows, tile), *args)
    count = int(ends.cumsum_(0)[-1])  # The only wait for the device.
    sites, run = indices.new_empty(count, len(limits)), tile_rows(256)
    launch("sparse.bitmap.list_marked", cdiv(words, run), marks, ends, sites, words, *grid, run)
    return sites, marks, ends
