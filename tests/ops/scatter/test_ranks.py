"""Ranks within groups, as OpenPCDet calls for them, against a counter for each group."""

from collections import Counter

import pytest
import torch

from compat._extensions.openpcdet import ingroup_inds_cuda


@pytest.mark.verifies("ranks_in_groups")
@pytest.mark.parametrize("members", [0, 1, 301])
@pytest.mark.parametrize("names", [[0], [5, 0, 3, 9], [-(2**63), -1, 7, 2**63 - 1]], ids=str)
def test_members_are_numbered_in_their_own_order(names, members, backend):
    groups = torch.tensor(names)[torch.randint(len(names), (members,))]
    ranks, seen = torch.full_like(groups, -1), Counter()
    ingroup_inds_cuda.forward(groups, ranks)
    for group, rank in zip(groups.tolist(), ranks.tolist(), strict=True):
        assert rank == seen[group]
        seen[group] += 1
