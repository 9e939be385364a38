"""Handles input rows that share a site, for kernels that take each site once."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry


def first_rows(geometry: Geometry) -> tuple[Tensor, Tensor] | None:
    """Return the first row at each input site, and each row's place among those.

    It returns `None` if no rows share a site.
    """
    sites = geometry._in_sites
    return None if sites.ordered else sites.kept("first rows", _first_rows)


def _first_rows(sites: Sites) -> tuple[Tensor, Tensor] | None:
    keys, order = site_keys(sites.indices.unbind(1), sites.limits).sort(stable=True)
    is_new = keys[1:] != keys[:-1]
    if is_new.all():
        return None
    is_first = torch.cat([is_new.new_ones(1), is_new])
    return order[is_first], torch.empty_like(order).index_copy_(0, order, is_first.cumsum(0) - 1)


def over_first_rows(
    convolve: Callable[[Tensor], Tensor],
    features: Tensor,
    centre: Tensor,
    repeats: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """Run a submanifold layer by `convolve`, a kernel that takes each site only once.

    `centre` is the centre tap's weight, `[in, out]`, and `repeats` is what `first_rows` gave.
    """
    if repeats is None:
        return convolve(features)
    firsts, places = repeats
    distinct = features.index_select(0, firsts)
    own = (features - distinct.index_select(0, places)) @ centre
    return convolve(distinct).index_select(0, places) + own
