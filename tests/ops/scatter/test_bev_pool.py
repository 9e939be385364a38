"""BEV pooling, as OpenPCDet calls it, against the CUDA kernels' loops."""

import pytest
import torch
from torch.testing import assert_close

from compat._extensions.openpcdet.bev_pool_ext import bev_pool_backward, bev_pool_forward
from compat._ops.scatter.bev_pool import bev_pool, bev_unpool

GRID = 2, 3, 4, 5


@pytest.mark.verifies("bev_pool", "bev_unpool")
@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize("intervals", [0, 1, 25])
def test_both_directions_match_loops(intervals, channels, backend):
    """The intervals are shuffled and have gaps, and only their first points' cells are valid."""
    lengths = torch.randint(1, 6, (intervals,))
    starts = (lengths + torch.randint(2, (intervals,))).cumsum(0) - lengths
    order, places = torch.randperm(intervals), torch.ones(GRID).nonzero()[torch.randperm(120)]
    lengths, starts = lengths[order].int(), starts[order].int()
    x, grad = torch.randn(160, channels), torch.randn(*GRID, channels)
    geom = torch.full((160, 4), -9, dtype=torch.int32)
    pooled, spread = torch.zeros_like(grad), torch.zeros_like(x)
    for start, length, (b, d, h, w) in zip(starts, lengths, places.tolist(), strict=False):
        geom[start] = torch.tensor([h, w, d, b])
        for point in range(start, start + length):
            pooled[b, d, h, w] += x[point]
            spread[point] = grad[b, d, h, w]
    sizes = 2, *torch.tensor(GRID[1:])  # As OpenPCDet passes them.
    assert_close(bev_pool_forward(x, geom, lengths, starts, *sizes), pooled)
    as_maptr_gives_them = torch.tensor([float(size) for size in sizes])
    assert_close(bev_pool_forward(x, geom, lengths, starts, *as_maptr_gives_them), pooled)
    assert torch.equal(bev_pool_backward(grad, geom, lengths, starts, *sizes), spread)


@pytest.mark.parametrize("size", [2.5, float("nan"), [2.0, 2.0]])
def test_a_size_that_is_no_whole_number_is_named(size):
    none = torch.zeros(0, dtype=torch.int32)
    with pytest.raises(TypeError, match="h must be an integer"):
        bev_pool_forward(torch.ones(0, 1), none.view(0, 4), none, none, 1, 1, torch.tensor(size), 1)


@pytest.mark.parametrize(("op", "rows", "others"), [(bev_pool, 6, 3), (bev_unpool, 3, 6)])
def test_they_have_second_derivatives(op, rows, others, backend):
    runs = torch.tensor([[2, 0], [0, 4], [3, 2]])
    values = torch.randn(rows, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: op(x, *runs, others).square(), values)


@pytest.mark.parametrize("cell", [-1, 3])
def test_a_cell_outside_the_grid_is_refused(cell):
    with pytest.raises(ValueError, match="cells must lie among the grid's 3"):
        bev_pool(torch.ones(2, 1), *torch.tensor([[cell], [0], [2]]), 3)
