import pytest
import torch

import compat
import compat.spconv.pytorch as spconv
from compat._base import deferred_checks as _deferred
from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import (
    make_window,
    strided_geometry,
    submanifold_geometry,
    transposed_geometry,
)
from compat._ops.sparse.pool import sparse_max_pool
from compat.backends.triton.sparse import conv as kernels
from compat.backends.triton.sparse import geometry as sparse_tables
from compat.backends.triton.sparse.conv import _precision
from compat.backends.triton.sparse.geometry import table_of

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


def test_a_weight_gradient_in_several_runs(agrees, monkeypatch):
    monkeypatch.setattr(sparse_tables, "_tile_for", lambda rows: 128)  # Quicker to interpret.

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
    position = torch.arange(3 * 32) // 3 * 5 + torch.tensor([0, 1, 3]).repeat(32)
    indices = torch.stack([torch.zeros_like(position), position], 1).to(device)
    geometry = submanifold_geometry(indices, (9999,), 1, make_window(1, 3))
    assert sorted(table_of(geometry, False, by_taps=True)[:, 4, 0].tolist()) == [1, 2, 2]


def test_tf32_follows_torchs_switch(backend):
    assert _precision(torch.float32) == "ieee"
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert _precision(torch.float32) == "tf32"
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def test_tf32_follows_spconvs_switch(device, monkeypatch):
    precisions, convolve = [], kernels._conv
    monkeypatch.setattr(kernels, "_conv", lambda *a: precisions.append(a[-1]) or convolve(*a))
    x = spconv.SparseConvTensor(torch.ones(1, 1).to(device), sites(1, (4,)).to(device), [4], 2)
    for allowed in (False, True):
        monkeypatch.setattr("compat.spconv.constants.SPCONV_ALLOW_TF32", allowed)
        spconv.SubMConv1d(1, 1, 3).to(device)(x)
    assert precisions == ["ieee", "tf32"]


def down_along_and_up(features, down, along, indices):
    """The middle layer has carried, distinct sites, and the outer ones have repeats."""
    layers = [
        (spconv.SparseConv2d(2, 2, 3, 2, 1, bias=False, indice_key="down"), down),
        (spconv.SubMConv2d(2, 2, (3, 5), dilation=(2, 1), bias=False), along),
        (spconv.SparseInverseConv2d(2, 2, 3, "down", bias=False), down),
        (spconv.SubMConv2d(2, 2, (3, 5), bias=False), along),
    ]
    x = spconv.SparseConvTensor(features, indices, [13, 18], 2)
    for layer, weight in layers:
        x = torch.func.functional_call(layer, {"weight": weight}, x)
    return x.features


@pytest.mark.parametrize(
    ("tile", "bitmap", "by_taps", "splits"), [(32, True, True, 1), (128, False, False, 4)]
)
def test_every_way_to_build_and_cut_a_table(agrees, monkeypatch, tile, bitmap, by_taps, splits):
    usual = kernels.forward_tiling
    monkeypatch.setattr(sparse_tables, "_tile_for", lambda rows: tile)
    monkeypatch.setattr(sparse_tables, "suits_a_bitmap", lambda *_: bitmap)
    monkeypatch.setattr(kernels, "worth_sorting", lambda *_: by_taps)
    monkeypatch.setattr(kernels, "forward_tiling", lambda *a: usual(*a)._replace(splits=splits))
    weights = learning(2, 3, 3, 2), learning(2, 3, 5, 2)
    agrees(down_along_and_up, learning(70, 2), *weights, sites(70, (13, 18)))


def test_a_bias_is_added_once_however_the_taps_are_split(agrees, monkeypatch):
    usual = kernels.forward_tiling
    monkeypatch.setattr(kernels, "forward_tiling", lambda *a: usual(*a)._replace(splits=3))

    def convolve(features, weight, bias, indices):
        return sparse_conv(features, weight, bias, strided_geometry(indices, (9,), 2, window))

    window = make_window(1, 5, 2, 1)
    agrees(convolve, learning(20, 2), learning(3, 5, 2), learning(3), sites(20, (9,)))


def test_a_bitmap_whose_words_are_full(device):
    indices = torch.cartesian_prod(torch.arange(2), torch.arange(96)).flip(0).to(device)
    reached = strided_geometry(indices, (96,), 2, make_window(1, 1)).out_indices
    assert torch.equal(reached, indices.flip(0).int())


@pytest.fixture
def outside(device, monkeypatch):
    """Three rows, of which the last is past the grid. Its check does not wait, even on a CPU."""
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {device.type})
    indices = torch.tensor([[0, 0], [0, 1], [0, 9]], device=device)
    return spconv.SparseConvTensor(torch.ones(3, 1, device=device), indices, [9], 1)


def test_a_bad_site_is_nan_and_then_an_error(device, outside):
    layer = spconv.SubMConv1d(1, 1, 3).to(device)
    assert layer(outside).features.isnan().flatten().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="outside its batch_size or its spatial_shape"):
        compat.synchronize()
    assert outside.dense().isnan().any()
    with pytest.raises(ValueError, match="outside its batch_size or its spatial_shape"):
        compat.synchronize()


@pytest.mark.parametrize("layer", [spconv.SparseConv1d(1, 1, 3, 2), spconv.SparseMaxPool1d(3)])
def test_a_layer_that_waits_raises_a_bad_site_at_once(device, outside, layer):
    with pytest.raises(ValueError, match="outside its batch_size or its spatial_shape"):
        layer.to(device)(outside)
