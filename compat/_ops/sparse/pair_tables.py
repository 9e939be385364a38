"""Pairs in mx_driving's layout: pair p joins input row `p // taps` and tap `p % taps`."""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating, check_integer, check_same_device
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry


def _far_rows(geometry: Geometry, from_outputs: bool) -> Tensor:
    """Return for each row of one side, and each tap, the row on the other side, or -1."""
    pairs, volume = pairs_of(geometry), geometry.window.volume
    near, far = (pairs.out_rows, pairs.in_rows) if from_outputs else (pairs.in_rows, pairs.out_rows)
    taps = torch.repeat_interleave(near.new_tensor(pairs.tap_counts), output_size=len(near))
    table = near.new_full((len(geometry.in_indices) * volume,), -1)
    return table.index_copy_(0, near * volume + taps, far)


def neighbour_table(geometry: Geometry) -> Tensor:
    """Return the row that each tap of each submanifold row reads, or -1: int32 `[rows * taps]`."""
    return _far_rows(geometry, from_outputs=True).int()


def pair_tables(geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    """Return where each output row's pairs start, the pairs in that order, and each one's site."""
    rows, sites = _far_rows(geometry, from_outputs=False), geometry.out_indices
    sorted_rows, order = rows.sort(stable=True)
    starts = torch.searchsorted(sorted_rows, torch.arange(len(sites) + 1, device=rows.device))
    nowhere = sites.new_full((1, sites.shape[1]), -1)
    return starts.int(), order.int(), torch.cat([sites, nowhere])[rows]


def inverse_by_tables(
    features: Tensor, weight: Tensor, starts: Tensor, order: Tensor, rows: int
) -> Tensor:
    """Run an inverse convolution back to `rows` rows, from two of the `pair_tables` alone.

    `weight` is `[*kernel, in, out]`.
    """
    check_floating("features", features)
    check_integer("unique_indices_offset", starts)
    check_integer("sorted_idx_to_former_indices", order)
    check_same_device(features=features, weight=weight, indice_data=starts)
    taps = widen(weight).flatten(0, -3)
    if len(order) != rows * len(taps) or features.shape != (len(starts) - 1, taps.shape[1]):
        raise ValueError(
            f"features {list(features.shape)} and weight {list(weight.shape)} do not fit "
            f"indice_data, which has {len(order)} pairs from {rows} rows to {len(starts) - 1}"
        )
    places = torch.arange(len(order), dtype=starts.dtype, device=order.device)
    sorted_rows = torch.searchsorted(starts, places, right=True)
    sources = torch.zeros_like(sorted_rows).index_copy_(0, order.long(), sorted_rows)
    padded = pad(widen(features), (0, 0, 1, 0))  # Row 0 stands for no output.
    gathered = padded.index_select(0, sources).view(rows, len(taps) * taps.shape[1])
    return (gathered @ taps.flatten(0, 1)).to(features.dtype)
