"""Packs each site into one integer, so that sites can be sorted and compared."""

from collections.abc import Iterable

import torch
from torch import Tensor


def site_keys(columns: Iterable[Tensor], limits: Iterable[int]) -> Tensor:
    """Return one int64 for each site, in the sites' lexicographic order, on a grid of any size.

    Each column holds one coordinate of every site, in `[0, limit)`. Keys from different calls
    cannot be compared.
    """
    pairs = zip(columns, limits, strict=True)
    first, span = next(pairs)
    keys = first.long()
    for column, limit in pairs:
        if span * limit >= 2**63:
            distinct, keys = torch.unique(keys, return_inverse=True)
            span = len(distinct)
        if span * limit >= 2**63:
            distinct, column = torch.unique(column, return_inverse=True)
            limit = len(distinct)
        keys = keys * limit + column
        span *= limit
    return keys


def distinct_sites(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor]:
    """Return the distinct rows of `indices`, sorted, and each row's place among them."""
    keys, places = torch.unique(site_keys(indices.unbind(1), limits), return_inverse=True)
    sites = indices.new_empty(len(keys), indices.shape[1])
    sites[places] = indices
    return sites, places
