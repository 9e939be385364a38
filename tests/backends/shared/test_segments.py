"""The largest row of each group, both with `scatter_reduce` and as an NPU finds it."""

import math

import pytest
import torch

from compat.backends._shared.points import pairs as _point_pairs
from compat.backends._shared.scatter import segments as _segments


def first_largest(values):
    nans = [place for place, value in enumerate(values) if math.isnan(value)]
    return nans[0] if nans else values.index(max(values))


@pytest.mark.parametrize("without_scatter_reduce", ["npu", "cpu"])
@pytest.mark.parametrize("sizes", [[], [1], [1, 2, 3, 4, 5, 33, 3, 1, 16, 17, 3]])
def test_the_first_largest_row_wins(sizes, without_scatter_reduce, monkeypatch):
    monkeypatch.setattr(_segments, "_WITHOUT_SCATTER_REDUCE", without_scatter_reduce)
    monkeypatch.setattr(_point_pairs, "_PAIRS_ON_A_CPU", 40)
    counts = torch.tensor(sizes, dtype=torch.int64)
    groups = torch.repeat_interleave(counts)[torch.randperm(sum(sizes))]
    rows = torch.randint(-3, 2, (len(groups), 5)).float()
    rows[::7, 0], rows[::5, 1], rows[:, 2] = math.nan, math.inf, -math.inf
    members = [(groups == group).nonzero()[:, 0] for group in range(len(sizes))]
    expected = [[int(own[first_largest(c)]) for c in rows[own].T.tolist()] for own in members]
    assert _segments.largest_in_groups(rows, groups, counts).tolist() == expected
