"""Softmax, its kin and the standard deviation within groups, against torch's on each group."""

import math

import pytest
import torch

from compat import torch_scatter as ts

from .loops import assert_same_with_gradients, scatter_layouts

INF = math.inf


def scores(*shape):
    return (torch.randn(shape, dtype=torch.float64) * 3 - 1000).requires_grad_()


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_softmax_is_torchs_over_each_group(name, backend):
    for shape, dim, index, full in scatter_layouts(15):
        src = scores(*shape)
        expected = torch.zeros_like(src)
        for group in range(4):
            within = getattr(torch, name)(src.masked_fill(full != group, -1e9), dim)
            expected = torch.where(full == group, within, expected)
        assert_same_with_gradients(getattr(ts, f"scatter_{name}")(src, index, dim), expected, src)


def test_logsumexp_is_torchs_over_each_group_and_its_out(backend):
    src, start, index = scores(7, 3), scores(4, 3), torch.tensor([3, 0, 3, 1, 0, 3, 3])
    groups = [src[index == group] for group in range(4)]
    expected = torch.stack([rows.logsumexp(0) if len(rows) else rows.sum(0) for rows in groups])
    assert_same_with_gradients(ts.scatter_logsumexp(src, index, 0), expected, src)

    joined = [torch.cat([src[index == group], start[group, None]]) for group in range(4)]
    expected, out = torch.stack([rows.logsumexp(0) for rows in joined]), start.clone()
    assert ts.scatter_logsumexp(src, index, 0, out) is out
    assert_same_with_gradients(out, expected, src, start)


def test_masked_scores_get_no_share_and_no_gradient(backend):
    src = torch.tensor([-INF, 2, 2, -INF], requires_grad=True)
    index = torch.tensor([0, 0, 0, 1])
    assert ts.scatter_softmax(src, index)[:3].tolist() == [0, 0.5, 0.5]
    totals = ts.scatter_logsumexp(src, index)
    assert totals.tolist() == pytest.approx([2 + math.log(2), 0])
    assert torch.autograd.grad(totals.sum(), src)[0].tolist() == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize("unbiased", [True, False])
def test_a_deviation_is_torchs_and_a_lone_row_has_none(unbiased, backend):
    src, index = scores(7, 3), torch.tensor([3, 0, 3, 1, 0, 3, 3])
    expected = torch.zeros(4, 3, dtype=torch.float64)
    for group in (0, 3):
        rows = src[index == group]
        freedom = len(rows) - unbiased
        expected[group] = rows.std(0, unbiased) * math.sqrt(freedom / (freedom + 1e-6))
    assert_same_with_gradients(ts.scatter_std(src, index, 0, unbiased=unbiased), expected, src)


def test_a_deviation_adds_its_squares_to_out(backend):
    out = torch.tensor([7.0])
    result = ts.scatter_std(torch.tensor([1.0, 3.0]), torch.tensor([0, 0]), out=out)
    assert (out.item(), result.item()) == pytest.approx((9, 3), rel=1e-5)
