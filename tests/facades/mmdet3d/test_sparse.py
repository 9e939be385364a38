"""`sparse_conv_ext`, driven as a project's own layers drive it, against dense convolutions."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import compat
from compat._extensions.mmdet3d import sparse_conv_ext as ext
from compat._ops.sparse import lazy_tables

SHAPE = [5, 7, 6]
# The output's shape, the kernel, stride and padding, and the flags `subm` and `transpose`.
LAYERS = {
    "submanifold": (SHAPE, [3, 1, 3], [1] * 3, [1, 0, 1], 1, 0),
    "even_submanifold": (SHAPE, [2, 3, 2], [1] * 3, [1] * 3, 1, 0),
    "strided": ([3, 3, 6], [3, 2, 1], [2, 2, 1], [1, 0, 0], 0, 0),
    "transposed": ([9, 14, 6], [3, 2, 1], [2, 2, 1], [1, 0, 0], 0, 1),
}


class Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, filters, pairs, counts, rows, inverse=0):
        ctx.save_for_backward(features, filters, pairs, counts)
        ctx.inverse = inverse
        return ext.indice_conv_fp32(features, filters, pairs, counts, rows, inverse, 0)

    @staticmethod
    def backward(ctx, grad):
        features, filters, *tables = ctx.saved_tensors
        gradients = ext.indice_conv_backward_fp32(features, filters, grad, *tables, ctx.inverse, 0)
        return *gradients, None, None, None, None


@pytest.fixture
def sites():
    torch.manual_seed(0)
    chosen = (torch.rand(2, *SHAPE) < 0.3).nonzero().int()
    return chosen[torch.randperm(len(chosen))]


def pairs_for(sites, kind):
    out_shape, size, stride, padding, *flags = LAYERS[kind]
    window = size, stride, padding, [1] * 3, [0] * 3
    return ext.get_indice_pairs_3d(sites, 2, out_shape, SHAPE, *window, *flags)


def leaves_for(sites, kind):
    shapes = (len(sites), 3), (*LAYERS[kind][1], 3, 5)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def dense(features, sites, shape):
    grid = features.new_zeros(2, *shape, features.shape[1], dtype=torch.float64)
    return grid.index_put(tuple(sites.long().T), features.double()).movedim(-1, 1)


def at(grid, sites):
    return grid.movedim(1, -1)[tuple(sites.long().T)].float()


def densely(features, filters, sites, out_sites, kind):
    _, _, stride, padding, _, transposed = LAYERS[kind]
    grid, weight = dense(features, sites, SHAPE), filters.double().permute(4, 3, 0, 1, 2)
    if transposed:
        return at(
            F.conv_transpose3d(grid, weight.transpose(0, 1), None, stride, padding), out_sites
        )
    return at(F.conv3d(grid, weight, None, stride, padding), out_sites)


def assert_same_with_gradients(output, expected, leaves):
    grad = torch.randn_like(expected)
    assert_close(output, expected, atol=1e-4, rtol=1e-5)
    ours, theirs = (torch.autograd.grad(each, leaves, grad) for each in (output, expected))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("copied", [False, True], ids=["own_tables", "copied_tables"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_equals_a_dense_one(sites, kind, copied):
    out_sites, *tables = pairs_for(sites, kind)
    tables = [each.clone() for each in tables] if copied else tables
    leaves = leaves_for(sites, kind)
    expected = densely(*leaves, sites, out_sites, kind)
    assert_same_with_gradients(Convolve.apply(*leaves, *tables, len(out_sites)), expected, leaves)
    bias = torch.randn(5)
    fused = ext.fused_indice_conv_fp32(*leaves, bias, *tables, len(out_sites), 0, 0)
    assert_close(fused, expected + bias)


def test_an_inverse_layer_returns_to_the_inputs(sites):
    out_sites, *tables = pairs_for(sites, "strided")
    features, filters = leaves = leaves_for(out_sites, "strided")
    grid, weight = dense(features, out_sites, [3, 3, 6]), filters.double().permute(3, 4, 0, 1, 2)
    expected = at(F.conv_transpose3d(grid, weight, None, [2, 2, 1], [1, 0, 0], [0, 1, 0]), sites)
    assert_same_with_gradients(Convolve.apply(*leaves, *tables, len(sites), 1), expected, leaves)


def test_a_pool_takes_the_largest_of_zero_and_its_inputs(sites):
    out_sites, *tables = pairs_for(sites, "strided")
    features, grad = torch.randn(len(sites), 3, requires_grad=True), torch.randn(len(out_sites), 3)
    grid = dense(features, sites, SHAPE).relu()
    expected = at(F.max_pool3d(grid, *LAYERS["strided"][1:4]), out_sites)
    output = ext.indice_maxpool_fp32(features, *tables, len(out_sites))
    assert_close(output, expected)
    gradient = ext.indice_maxpool_backward_fp32(features, output, grad, *tables)
    assert_close(gradient, torch.autograd.grad(expected, features, grad)[0])


def test_a_step_convolves_once_by_the_op_and_builds_no_table(sites, monkeypatch):
    monkeypatch.delattr(lazy_tables, "tap_tables")
    with compat.trace() as trace:
        out_sites, pairs, counts = pairs_for(sites, "strided")
        assert (pairs.shape, counts.shape) == ((6, 2, len(sites)), (6,))
        leaves = leaves_for(sites, "strided")
        output = Convolve.apply(*leaves, pairs.to(sites.device), counts, len(out_sites))
        output += 1
        output.sum().backward()
    assert [call.op for call in trace.calls] == ["sparse_output_sites", "sparse_conv"]


def test_the_tables_can_be_read_stored_and_edited():
    line = torch.tensor([[0, 0, 2], [0, 0, 1]], dtype=torch.int32)
    layer = [1, 4], [1, 4], [1, 3], [1, 1], [0, 0], [1, 1], [0, 0], 1, 0
    _, pairs, counts = ext.get_indice_pairs_2d(line, 1, *layer)
    expected = [[[1, -1], [0, -1]], [[0, 1], [0, 1]], [[0, -1], [1, -1]]]
    for each in pairs, pairs.numpy(), copy.deepcopy(pairs), pickle.loads(pickle.dumps(pairs)):
        assert each.tolist() == expected
    features, filters = torch.tensor([[1.0], [-2]]), torch.tensor([1.0, 10, 100]).view(1, 3, 1, 1)
    assert ext.indice_conv_fp32(features, filters, pairs, counts, 2, 0, 1).tolist() == [[8], [80]]
    counts[2] = 0
    assert ext.indice_conv_fp32(features, filters, pairs, counts, 2, 0, 1).tolist() == [[8], [-20]]


def test_submanifold_layers_share_a_geometry_until_the_sites_are_edited(sites):
    def geometry():
        return lazy_tables.geometry_behind(*pairs_for(sites, "submanifold")[1:])

    assert geometry() is geometry()
    sites[:, 1] = 4 - sites[:, 1]
    leaves = leaves_for(sites, "submanifold")
    output = Convolve.apply(*leaves, *pairs_for(sites, "submanifold")[1:], len(sites))
    assert_close(output, densely(*leaves, sites, sites, "submanifold"))


@pytest.mark.parametrize("reentrant", [False, True])
def test_under_activation_checkpointing(sites, reentrant):
    out_sites, *tables = pairs_for(sites, "strided")
    leaves = leaves_for(sites, "strided")
    output = checkpoint(Convolve.apply, *leaves, *tables, len(out_sites), use_reentrant=reentrant)
    output.sum().backward()
    expected = torch.autograd.grad(densely(*leaves, sites, out_sites, "strided").sum(), leaves)
    assert_close([each.grad for each in leaves], list(expected), atol=1e-4, rtol=1e-5)


def test_a_checkpointed_step_that_is_given_up_keeps_nothing(sites):
    out_sites, *tables = pairs_for(sites, "strided")
    features, filters = leaves_for(sites, "strided")
    checkpoint(Convolve.apply, features, filters, *tables, len(out_sites), use_reentrant=False)
    kept = weakref.ref(features)
    del features
    gc.collect()
    assert kept() is None


def test_two_layers_on_one_input_and_a_shared_key_with_another_kernel(sites):
    tables = pairs_for(sites, "submanifold")[1:]
    features, filters = leaves_for(sites, "submanifold")
    other = torch.randn(3, 3, 3, 3, 5, requires_grad=True)
    output = sum(Convolve.apply(features, each, *tables, len(sites)) for each in (filters, other))
    expected = densely(features, filters + other[0, :, None], sites, sites, "submanifold")
    assert_same_with_gradients(output, expected, [features, filters, other])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_prediction_keeps_nothing(sites, mode):
    filters = leaves_for(sites, "submanifold")[1]
    with mode():
        features, own_sites = torch.randn(len(sites), 3), sites.clone()
        _, *tables = pairs_for(own_sites, "submanifold")
        output = Convolve.apply(features, filters, *tables, len(sites))
    assert_close(output, densely(features.clone(), filters, sites, sites, "submanifold"))
    kept = [weakref.ref(each) for each in (features, lazy_tables.geometry_behind(*tables))]
    del features, own_sites, tables, _
    gc.collect()
    assert [each() for each in kept] == [None, None]


def test_empty_input_and_half_precision(sites):
    for chosen in sites[:0], sites:
        out_sites, *tables = pairs_for(chosen, "strided")
        leaves = [each.detach().half().requires_grad_() for each in leaves_for(chosen, "strided")]
        output = Convolve.apply(*leaves, *tables, len(out_sites))
        assert_close(output, densely(*leaves, chosen, out_sites, "strided").half())
        output.sum().backward()
        assert [each.grad.dtype for each in leaves] == [torch.half] * 2


def test_bad_input_is_named(sites):
    out_sites, *tables = pairs_for(sites, "strided")
    features, filters = leaves_for(sites, "strided")
    with pytest.raises(ValueError, match="outside spatial_shape"):
        pairs_for(sites + torch.tensor([0, 0, 1, 0]), "strided")
    with pytest.raises(ValueError, match=r"out_shape must be \[5, 7, 6\]"):
        ext.get_indice_pairs_3d(sites, 2, [1] * 3, SHAPE, *[[1] * 3] * 5, 1, 0)
    with pytest.raises(ValueError, match="indice_pairs"):
        Convolve.apply(features, filters, *tables, len(out_sites) - 1)
    with pytest.raises(ValueError, match="filters"):
        Convolve.apply(features, filters[:1], *tables, len(out_sites))
    with pytest.raises(ValueError, match="rows"):
        Convolve.apply(features[1:], filters, *tables, len(out_sites))
