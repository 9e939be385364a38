"""Rows that share a site, as an NPU finds them, against Python's own sort."""

import pytest
import torch

from compat.backends._shared.sparse.site_runs import first_at_site, group_sites

LIMITS = [(5,), (2, 3, 4), (3, 41, 1600, 1408), (2**16, 2**15 - 256), (2**31 - 1,) * 2, (2**62, 3)]


@pytest.mark.parametrize("rows", [0, 1, 91])
@pytest.mark.parametrize("limits", LIMITS)
def test_rows_are_grouped_by_site(limits, rows):
    # Each column holds both ends of its range, and neighbours that float32 cannot tell apart.
    choices = [torch.tensor([0, 1, limit // 2, limit - 2, limit - 1]) for limit in limits]
    indices = torch.stack([each[torch.randint(5, (rows,))] for each in choices], 1)
    sites = list(map(tuple, indices.tolist()))
    distinct = sorted(set(sites))
    firsts, places = group_sites(indices, limits)
    assert firsts.tolist() == [sites.index(site) for site in distinct]
    assert places.tolist() == [distinct.index(site) for site in sites]
    assert first_at_site(indices, limits).tolist() == [sites.index(site) for site in sites]
