"""Pairs in spconv's two layouts, and their conversion to the one that `tap_tables` consumes.

The native layout is `[input or output, taps, pairs]`, padded with -1, with a count for each tap.
The layout of implicit GEMM is `[taps, rows]`, and gives each row's partner through a tap, or -1.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import poll
from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_floating, check_integer, check_shape
from compat._ops.sparse.sites import checked_indices
from compat._ops.sparse.tap_tables import tap_tables
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends.geometry import Geometry, Window

_WORD = 32  # The taps in each word of a mask.


class MaskedTables(NamedTuple):
    """The results of spconv's `get_indice_pairs_implicit_gemm`, in its order."""

    out_indices: Tensor
    counts: Tensor
    pair_fwd: Tensor
    pair_bwd: Tensor
    masks_fwd: list[Tensor]
    masks_bwd: list[Tensor]
    order_fwd: list[Tensor]
    order_bwd: list[Tensor]
    masks: list[Any]


def native_tables(geometry: Geometry, halved: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return a geometry's output sites, its native pairs and each tap's count, all as int32.

    A submanifold's later taps mirror its earlier ones. If `halved`, only the earlier ones are
    counted, as in spconv 2.
    """
    sites, table, counts = tap_tables(geometry)
    if geometry.kind == "submanifold":
        centre = len(counts) // 2
        # Rows that share a site would otherwise break the symmetry.
        table[:centre] = table[centre + 1 :].flip(0, 1)
        counts[:centre] = counts[centre + 1 :].flip(0)
        if halved:
            counts[centre:] = 0
    return sites, table.transpose(0, 1).contiguous(), counts


def is_off_centre(window: Window) -> bool:
    """Return whether spconv 1 puts a submanifold's window off the centre of each site.

    It pads by half the kernel's size, which centres only an odd kernel without dilation.
    """
    axes = zip(window.size, window.dilation, strict=True)
    return any(size % 2 == 0 or (size > 1 and step > 1) for size, step in axes)


def off_centre_tables(
    indices: Tensor, shape: Sequence[int], batch_size: int, window: Window
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the native tables of a submanifold whose window `is_off_centre`."""
    if len(shape) != len(window.size):
        raise ValueError(f"kernel_size {list(window.size)} cannot take spatial_shape {list(shape)}")
    sites = checked_indices(indices, shape, batch_size)
    check_values("the neighbour table", len(sites), window.volume)
    axes = zip(window.size, window.dilation, strict=True)
    steps = product([0], *[[tap * step - size // 2 for tap in range(size)] for size, step in axes])
    limits, own = (batch_size, *shape), sites.long()
    reached = own + own.new_tensor(list(steps))[:, None]
    inside = reached.clamp(min=0).minimum(own.new_tensor(limits) - 1)
    keys = site_keys(torch.cat([own[None], inside]).unbind(2), limits)
    ranked, order = keys[0].sort(stable=True)
    places = torch.searchsorted(ranked[:-1], keys[1:])
    found = (ranked[places] == keys[1:]) & (inside == reached).all(2)
    table, counts = from_partners("the pairs", torch.where(found, order[places], -1), len(sites))
    return sites, table.transpose(0, 1).int().contiguous(), counts.int()


def from_native(
    pairs: Tensor, counts: Tensor, submanifold_rows: int | None = None, halved: bool = False
) -> tuple[Tensor, Tensor]:
    """Return native pairs as `[taps, input or output, pairs]`, with a true count for each tap.

    With `submanifold_rows`, the middle tap joins each of so many rows to itself, whatever the table
    says. If the counts are `halved` too, the later taps have those of the earlier ones.
    """
    check_integer("indice_pairs", pairs)
    check_shape("indice_pairs", pairs, 2, "taps", "pairs")
    check_integer("indice_pair_num", counts)
    check_shape("indice_pair_num", counts, pairs.shape[1])
    table, taps = pairs.transpose(0, 1), len(counts)
    if submanifold_rows is None or taps == 0:
        return table, counts
    table = pad(table, (0, max(submanifold_rows - table.shape[2], 0)), value=-1)
    table[taps // 2, :, :submanifold_rows] = torch.arange(submanifold_rows, device=table.device)
    counts = counts.clone()
    counts[taps // 2] = submanifold_rows
    if halved:
        counts[taps // 2 + 1 :] = counts[: (taps - 1) // 2].flip(0)
    return table, counts


def from_partners(name: str, partners: Tensor, rows: int | str) -> tuple[Tensor, Tensor]:
    """Return a table of implicit GEMM as `[taps, partner or own row, pairs]`, with its counts."""
    check_integer(name, partners)
    check_shape(name, partners, "taps", rows)
    absent, own_rows = (partners == -1).float().sort(dim=1, stable=True)
    table = torch.stack([partners.gather(1, own_rows).long(), own_rows], 1)
    return table.masked_fill(absent[:, None] > 0, -1), (absent == 0).sum(1)


def masked_tables(
    geometry: Geometry, split: bool, backward: bool = True, most_rows: int = -1, sort: bool = True
) -> MaskedTables:
    """Return a geometry's tables for implicit GEMM, as int32.

    Args:
        geometry: The layer's window and sites.
        split: Whether the taps are split in two halves, each with its own masks and order.
        backward: Whether to make the tables that lead from the inputs to the outputs.
        most_rows: If positive, a layer that makes new sites keeps only its first so many.
        sort: Whether to sort the rows by their masks.
    """
    import numpy as np  # The layers work without it.

    taps, submanifold = geometry.window.volume, geometry.kind == "submanifold"
    if split and taps > _WORD:
        raise ValueError(f"MaskSplitImplicitGemm takes at most {_WORD} taps, not {taps}")
    pairs = pairs_of(geometry)
    poll(geometry.in_indices.device)  # The pairs' counts have waited for the sites' check.
    sites, sources, targets = pairs.out_indices, pairs.in_rows, pairs.out_rows
    tap_of = torch.repeat_interleave(sources.new_tensor(pairs.tap_counts), output_size=len(sources))
    if not submanifold and 0 < most_rows < len(sites):
        sites, kept = sites[:most_rows], targets < most_rows
        tap_of, sources, targets = tap_of[kept], sources[kept], targets[kept]

    def partners(rows: int, near: Tensor, far: Tensor) -> Tensor:
        table = far.new_full((taps * rows,), -1).index_copy_(0, tap_of * rows + near, far)
        return table.view(taps, rows).int()

    first_half = 2 ** (taps - taps // 2) - 1
    parts = [first_half, 2**taps - 1 - first_half] if split else [2**_WORD - 1]
    pair_fwd, pair_bwd = partners(len(sites), targets, sources), torch.empty(0)
    masks_fwd, order_fwd = _sorted_masks(pair_fwd, parts, submanifold, sort)
    masks_bwd: list[Tensor] = []
    order_bwd: list[Tensor] = []
    if backward:
        pair_bwd = partners(len(geometry.in_indices), sources, targets)
    if backward and not submanifold:
        masks_bwd, order_bwd = _sorted_masks(pair_bwd, parts, submanifold, sort)
    counts = (pair_fwd >= 0).sum(1, dtype=torch.int32)
    masks = [np.array([part], dtype=np.uint32) for part in parts]
    return MaskedTables(
        sites, counts, pair_fwd, pair_bwd, masks_fwd, masks_bwd, order_fwd, order_bwd, masks
    )


def _sorted_masks(
    partners: Tensor, parts: Sequence[int], submanifold: bool, sort: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Return for each part of the taps the rows' masks `[rows, words]` in order, and that order."""
    present = pad((partners >= 0).t().long(), (0, -len(partners) % _WORD))
    bits = 2 ** torch.arange(_WORD, device=partners.device)
    words = (present.unflatten(1, (-1, _WORD)) * bits).sum(2)
    masks, orders = [], []
    for part in parts:
        keys, order = words & part, torch.arange(len(words), device=words.device)
        if sort:
            order = site_keys(keys.unbind(1), [2**_WORD] * keys.shape[1]).sort(stable=True).indices
        # As in spconv, only a submanifold's masks lose the other part's taps.
        unsigned = (keys if submanifold else words)[order]
        masks.append(torch.where(unsigned < 2**31, unsigned, unsigned - 2**_WORD).int())
        orders.append(order.int())
    return masks, orders


def outputs_last(filters: Tensor) -> Tensor:
    """Return spconv 2's `[out, *kernel, in]` weight as `[*kernel, in, out]`."""
    check_floating("filters", filters)
    return filters.movedim(0, -1)


def rows_by_sample(indices: Tensor, batch_size: int) -> tuple[Tensor, Tensor]:
    """Return each sample's rows as `[batch_size, rows]`, padded with -1, and their counts."""
    check_integer("coords", indices)
    check_shape("coords", indices, "rows", "columns")
    samples = checked_indices(indices[:, :1], (), batch_size)[:, 0]
    check_values("the table of rows", batch_size, len(samples))
    belongs = samples == torch.arange(batch_size, device=samples.device)[:, None]
    table, counts = from_partners("coords", belongs.int() - 1, len(samples))
    return table[:, 1].int(), counts.int()
