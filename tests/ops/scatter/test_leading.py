import math

import pytest
import torch
from torch.testing import assert_close

from compat.mx_driving import scatter_add, scatter_max, scatter_mean

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("index_shape", "dim"), [((7,), 0), ((7,), -1), ((7, 5), -1), ((7, 1), 0)])
@pytest.mark.parametrize("has_out", [False, True])
def test_sums_and_means(index_shape, dim, has_out):
    src, index = torch.randn(7, 5, 3, requires_grad=True), torch.randint(4, index_shape).int()
    axis = dim % len(index_shape)
    full = index.view(*index_shape, *[1] * (3 - len(index_shape))).expand_as(src).long()
    start = torch.randn(*src.shape[:axis], 6, *src.shape[axis + 1 :]) * has_out
    sums = start.scatter_add(axis, full, src)
    counts = torch.zeros_like(start).scatter_add(axis, full, torch.ones_like(src)).clamp(min=1)
    for function, expected in [(scatter_add, sums), (scatter_mean, sums / counts)]:
        ours = function(src, index, start.clone() if has_out else None, dim, 6)
        gradients = [
            torch.autograd.grad(y.sin().sum(), src, retain_graph=True) for y in (ours, expected)
        ]
        assert_close((ours, gradients[0]), (expected, gradients[1]))


def test_the_last_of_equals_wins():
    src = torch.tensor([[1, -2], [5, -math.inf], [1, -3]], requires_grad=True)
    index = torch.tensor([2, 0, 2]).int()
    best, rows = scatter_max(src, index)
    assert best.tolist() == [[5, 0], [0, 0], [1, -2]]
    assert_close(rows, torch.tensor([[1, 3], [3, 3], [2, 0]]).int())
    assert torch.autograd.grad(best.sum(), src)[0].tolist() == [[0, 1], [1, 0], [1, 0]]

    out = torch.tensor([[6, -1], [-math.inf, -4], [1, -5], [7, 7]])
    best, rows = scatter_max(src, index[:, None], out)
    assert best is out
    assert out.tolist() == [[6, -1], [0, -4], [1, -2], [7, 7]]
    assert rows.tolist() == [[3, 3], [3, 3], [2, 0], [3, 3]]
    assert torch.autograd.grad(best.sum(), src)[0].tolist() == [[0, 1], [0, 0], [1, 0]]
    assert scatter_max(src[:0], index[:0])[0].shape == (0, 2)


def test_bad_input():
    src, index = torch.ones(3, 2), torch.tensor([0, 1, 1])
    with pytest.raises(ValueError, match="one entry for each row"):
        scatter_max(src, index[:2])
    with pytest.raises(ValueError, match="axes of index"):
        scatter_add(src, index, None, 1)
