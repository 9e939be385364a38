import math

import pytest
import torch

from compat.mx_driving import hungarian_match


@pytest.mark.oracle("scipy")
@pytest.mark.parametrize("shape", [(1, 1), (7, 7), (5, 13), (90, 11), (40, 40), (0, 3), (3, 0)])
def test_against_scipy(shape):
    from scipy.optimize import linear_sum_assignment

    costs = torch.randn(shape)
    costs[1::2, ::3] = math.inf
    rows, columns = hungarian_match(costs)
    assert rows.dtype == columns.dtype == torch.int32
    assert [rows.tolist(), columns.tolist()] == [*map(list, linear_sum_assignment(costs))]

    tied = costs.round()
    rows, columns = hungarian_match(tied)
    assert len(set(columns.tolist())) == min(shape)
    assert tied[rows, columns].sum() == tied[linear_sum_assignment(tied)].sum()


@pytest.mark.parametrize(
    ("value", "message"), [(math.nan, "NaN"), (-math.inf, "minus"), (math.inf, "no full matching")]
)
def test_bad_input(value, message):
    with pytest.raises(ValueError, match=message):
        hungarian_match(torch.tensor([[0, value], [1, value]]))
