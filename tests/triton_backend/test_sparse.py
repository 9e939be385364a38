import pytest
import torch

import compat
from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import (
    make_window,
    strided_geometry,
    submanifold_geometry,
    transposed_geometry,
)
from compat._ops.sparse.pool import sparse_max_pool
from compat.backends.triton.sparse_conv import _precision
from compat.backends.triton.sparse_sites import tile
from compat.backends.triton.sparse_tables import table_to_outputs

pytestmark = pytest.mark.only_backend("triton")


def sites(rows, shape):
    return torch.stack([torch.randint(limit, (rows,)) for limit in (2, *shape)], 1).int()


def learning(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("build", [submanifold_geometry, strided_geometry, transposed_geometry])
def test_many_rows_on_few_sites_both_ways(agrees, build):
    def there_and_back(features, weight, indices):
        geometry = build(indices, (20,), 2, make_window(1, 3, 2, 1))
        there = sparse_conv(features, weight, None, geometry)
        return there, sparse_conv(there, weight, None, geometry, True)

    agrees(there_and_back, learning(140, 3), learning(3, 3, 3), sites(140, (20,)))


@pytest.mark.parametrize("build", [submanifold_geometry, strided_geometry])
def test_keys_of_63_bits(agrees, build):
    shape = (2**31 - 1, 2**31 - 1)

    def convolve(features, weight, indices):
        geometry = build(indices, shape, 2, make_window(2, (3, 1), (2, 1)))
        return sparse_conv(features, weight, None, geometry), geometry.out_indices

    indices = sites(12, (9, 2))
    indices[:, 1:] = 2**31 - 2 - indices[:, 1:]
    agrees(convolve, learning(12, 2), learning(2, 3, 1, 2), indices)


def test_a_grid_past_63_bits_is_declined(device):
    indices = torch.zeros(1, 4, dtype=torch.int32, device=device)
    with pytest.raises(compat.BackendError, match="63 bits"):
        _ = strided_geometry(indices, (2**30,) * 3, 1, make_window(3, 1)).out_indices


def test_more_taps_than_one_block_holds(agrees):
    def convolve(features, weight, indices):
        geometry = strided_geometry(indices, (50,), 2, make_window(1, 35, 3, 17, 2))
        return sparse_conv(features, weight, None, geometry), geometry.out_indices

    agrees(convolve, learning(6, 2), learning(2, 35, 2), sites(6, (50,)))


def test_rows_that_reach_no_output(agrees):
    def convolve(features, weight, bias, indices):
        geometry = strided_geometry(indices, (4,), 2, make_window(1, 1, 2))
        there = sparse_conv(features, weight, bias, geometry)
        return there, sparse_conv(there, weight, bias, geometry, True)

    agrees(convolve, learning(2, 2), learning(2, 1, 2), learning(2), torch.tensor([[0, 1], [1, 3]]))


def test_a_weight_gradient_in_several_runs(agrees):
    def convolve(features, weight, indices):
        geometry = submanifold_geometry(indices, (1400,), 2, make_window(1, 3))
        return sparse_conv(features, weight, None, geometry)

    indices = torch.cartesian_prod(torch.arange(2), torch.arange(1400))
    weight = torch.randn(2, 3, 2).half().requires_grad_()
    agrees(convolve, torch.randn(2800, 2).half(), weight, indices)


def test_second_derivatives(agrees):
    def penalty(features, weight, indices):
        geometry = strided_geometry(indices, (30,), 2, make_window(1, 2, 2))
        y = sparse_conv(features, weight, None, geometry)
        loss = y.square().sum() + sparse_max_pool(features, geometry).square().sum()
        return torch.autograd.grad(loss, (features, weight), create_graph=True)

    agrees(penalty, learning(12, 2), learning(3, 2, 2), sites(12, (30,)))


def test_sorting_lets_tiles_skip_taps(device):
    # Every third row stands alone, so no tile could skip a tap in this order.
    position = torch.arange(3 * tile()) // 3 * 5 + torch.tensor([0, 1, 3]).repeat(tile())
    indices = torch.stack([torch.zeros_like(position), position], 1).to(device)
    table = table_to_outputs(submanifold_geometry(indices, (9999,), 1, make_window(1, 3)))
    assert sorted(table[:, 4 * tile()].tolist()) == [1, 2, 2]


def test_tf32_follows_torchs_switch(backend):
    assert _precision(torch.float32) == "ieee"
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert _precision(torch.float32) == "tf32"
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
