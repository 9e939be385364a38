"""mmcv's sparse layers and calls, against dense convolution."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

from compat import mx_driving
from compat.mmcv.ops import sparse_conv, sparse_functional, sparse_modules, sparse_ops, sparse_pool
from compat.mmcv.ops.sparse_modules import SparseSequential, ToDense
from compat.mmcv.ops.sparse_structure import SparseConvTensor, scatter_nd


def cloud(axes):
    shape = [5, 6, 4, 3][:axes]
    sites = (torch.rand(2, *shape) < 0.3).nonzero().int()
    features = torch.randn(len(sites), 3, dtype=torch.float64, requires_grad=True)
    return SparseConvTensor(features, sites[torch.randperm(len(sites))], shape, 2)


def assert_matches(features, sites, dense, leaves):
    expected = dense.movedim(1, -1)[sites.long().unbind(1)]
    torch.testing.assert_close(features, expected)
    grad = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, leaves, grad, retain_graph=True)
    actual = torch.autograd.grad(features, leaves, grad, retain_graph=True)
    torch.testing.assert_close(actual, wanted)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("kind", ["SparseConv", "SubMConv", "SparseConvTranspose"])
def test_layers_and_calls_match_dense_convolution(kind, axes, backend):
    x, subm, transposed = cloud(axes), kind == "SubMConv", kind == "SparseConvTranspose"
    stride, padding = (1, 0) if subm else (2, 1)
    layer = getattr(sparse_conv, f"{kind}{axes}d")(3, 4, 3, stride, padding).double()
    assert layer.weight.shape == (*[3] * axes, 3, 4)
    convolve = getattr(functional, f"conv{'_transpose' * transposed}{axes}d")
    weight = layer.weight.movedim((-2, -1), (0, 1) if transposed else (1, 0))
    dense, leaves = convolve(x.dense(), weight, layer.bias, stride, 1), (x.features, layer.weight)
    y = layer(x)
    assert y.spatial_shape == list(dense.shape[2:])
    assert_matches(y.features, y.indices, dense, leaves)

    where = x.indices, 2, x.spatial_shape, 3, stride, padding
    sites, *tables = sparse_ops.get_indice_pairs(*where, subm=subm, transpose=transposed)
    assert torch.equal(sites, y.indices)
    features = sparse_functional.indice_conv(*leaves, *tables, len(sites))
    assert_matches(features + layer.bias, sites, dense, leaves)
    torch.testing.assert_close(
        sparse_ops.indice_conv_backward(*leaves, y.features, *tables),
        torch.autograd.grad(features, leaves, y.features),
    )


@pytest.mark.parametrize("name", ["SparseConv4d", "SubMConv4d"])
def test_four_axes_match_a_stack_of_dense_convolutions(name, backend):
    x, layer = cloud(4), getattr(sparse_conv, name)(3, 2, (3, 3, 3, 1), 1, (1, 1, 1, 0)).double()
    weight = layer.weight[:, :, :, 0].movedim((-1, -2), (0, 1))
    slices = [functional.conv3d(part, weight, layer.bias, 1, 1) for part in x.dense().unbind(-1)]
    y = layer(x)
    assert_matches(y.features, y.indices, torch.stack(slices, -1), x.features)


@pytest.mark.parametrize("axes", [2, 3])
def test_an_inverse_layer_returns_to_the_earlier_sites(axes, backend):
    x = cloud(axes)
    y = getattr(sparse_conv, f"SparseConv{axes}d")(3, 4, 3, 2, 1, indice_key="a").double()(x)
    layer = getattr(sparse_conv, f"SparseInverseConv{axes}d")(4, 2, 3, "a", False).double()
    z, weight = layer(y), layer.weight.movedim((-2, -1), (0, 1))
    extra = [1 - size % 2 for size in x.spatial_shape]
    dense = getattr(functional, f"conv_transpose{axes}d")(y.dense(), weight, None, 2, 1, extra)
    assert torch.equal(z.indices, x.indices)
    assert_matches(z.features, z.indices, dense, layer.weight)
    _, *tables = sparse_ops.get_indice_pairs(x.indices, 2, x.spatial_shape, 3, 2, 1)
    back = sparse_functional.indice_inverse_conv(y.features, layer.weight, *tables, len(x.indices))
    torch.testing.assert_close(back, z.features)


@pytest.mark.parametrize("axes", [2, 3])
def test_pooling_matches_dense_pooling_above_zero(axes, backend):
    x, pool = cloud(axes), getattr(functional, f"max_pool{axes}d")
    y = getattr(sparse_pool, f"SparseMaxPool{axes}d")(3, 2, 1)(x)
    dense = pool(x.dense().relu(), 3, 2, 1)
    assert_matches(y.features, y.indices, dense, x.features)
    sites, *tables = sparse_ops.get_indice_pairs(x.indices, 2, x.spatial_shape, 3, 2, 1)
    features = sparse_functional.indice_maxpool(x.features, *tables, len(sites))
    assert_matches(features, sites, dense, x.features)
    same = sparse_pool.SparseMaxPool(axes, 3, subm=True)(x)
    assert_matches(same.features, x.indices, pool(x.dense().relu(), 3, 1, 1), x.features)


def test_a_kernel_of_one_tap_keeps_the_sites_in_their_order(backend):
    x, layer = cloud(3), sparse_conv.SparseConv3d(3, 2, 1).double()
    y = layer(input=x)
    assert y.indices is x.indices
    torch.testing.assert_close(y.features, x.features @ layer.weight[0, 0, 0] + layer.bias)


def test_a_key_shared_by_two_kernel_shapes_warns_and_gives_each_its_neighbours(backend):
    x = sparse_conv.SubMConv2d(3, 3, (1, 3), indice_key="a").double()(cloud(2))
    layer = sparse_conv.SubMConv2d(3, 2, (3, 1), indice_key="a").double()
    with pytest.warns(UserWarning, match="indice_key"):
        y = layer(x)
    dense = functional.conv2d(x.dense(), layer.weight.permute(3, 2, 0, 1), layer.bias, 1, (1, 0))
    assert_matches(y.features, y.indices, dense, layer.weight)


@pytest.mark.parametrize("options", [{"kernel_size": (3, 1)}, {"kernel_size": 3, "dilation": 2}])
def test_a_switch_gives_a_shared_keys_neighbours_to_other_kernels(backend, monkeypatch, options):
    """The checkpoints of mmdet3d's Cylinder3D were trained so."""
    monkeypatch.setenv("COMPAT_MMCV_SHARED_KEYS", "1")
    x = sparse_conv.SubMConv2d(3, 3, (1, 3), indice_key="a").double()(cloud(2))
    stored = x.indice_dict["a"]
    layer = sparse_conv.SubMConv2d(3, 2, indice_key="a", **options).double()
    y = layer(x)
    as_a_row = layer.weight.flatten(0, 1)[None, :3].permute(3, 2, 0, 1)
    dense = functional.conv2d(x.dense(), as_a_row, layer.bias, padding=(0, 1))
    assert_matches(y.features, y.indices, dense, [x.features, layer.weight])
    assert y.indice_dict["a"] is stored


def test_a_shared_key_names_its_switch_and_needs_enough_taps(monkeypatch):
    def after_a_kernel_of_3(*arguments, **options):
        x = sparse_conv.SubMConv2d(3, 3, 3, indice_key="a")(cloud(2))
        return sparse_conv.SubMConv2d(3, 2, *arguments, indice_key="a", **options)(x)

    with pytest.warns(UserWarning, match="COMPAT_MMCV_SHARED_KEYS=1"):
        after_a_kernel_of_3(3, dilation=2)
    monkeypatch.setenv("COMPAT_MMCV_SHARED_KEYS", "1")
    with pytest.raises(ValueError, match="'a' was stored with a kernel of 9 taps"):
        after_a_kernel_of_3((1, 3))


def test_fusing_a_sequence_keeps_its_result(backend):
    layers = sparse_conv.SubMConv2d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), ToDense()
    net, x = SparseSequential(*layers).double(), cloud(2)
    net(x)
    fused = net.eval().fused()
    assert (type(fused), len(fused)) == (SparseSequential, 3)
    torch.testing.assert_close(fused(x), net(x))


@pytest.mark.parametrize("container", [SparseSequential, mx_driving.SparseSequential])
@pytest.mark.parametrize(
    ("first", "second"), [(sparse_conv, mx_driving), (mx_driving, sparse_conv)]
)
def test_layers_keys_and_tensors_mix_with_those_of_mx_driving(container, first, second, backend):
    down = first.SparseConv3d(3, 4, 3, 2, 1, indice_key="a")
    up = second.SparseInverseConv3d(4, 2, 3, indice_key="a")
    net = container(down, nn.BatchNorm1d(4), up, nn.BatchNorm1d(2)).double().eval()
    x = cloud(3)
    y = net(x)
    assert type(y) is SparseConvTensor is mx_driving.SparseConvTensor
    assert torch.equal(y.indices, x.indices)
    fused = net.fused()
    assert (type(fused), len(fused)) == (container, 2)
    torch.testing.assert_close(fused(x).features, y.features)
    torch.testing.assert_close(pickle.loads(pickle.dumps(net))(x).features, y.features)
    for layer in (down, up):
        assert sparse_modules.is_sparse_conv(layer)
        assert sparse_modules.is_spconv_module(layer)
        assert isinstance(layer, mx_driving.SparseConvolution)
    assert isinstance(net, mx_driving.SparseSequential)


def test_no_layer_derives_from_a_class_of_another_facade():
    for layer in (sparse_conv.SubMConv3d, sparse_pool.SparseMaxPool3d, SparseSequential, ToDense):
        assert not [base for base in layer.__mro__ if "mx_driving" in base.__module__]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("mx_driving._sparse", "Placement"),
        ("mx_driving.modules.sparse_conv", "SparseConvolution"),
        ("mx_driving.modules.sparse_modules", "RemoveGrid"),
        ("mx_driving.modules.sparse_modules", "SparseModule"),
        ("mx_driving.modules.sparse_modules", "SparseSequential"),
        ("mx_driving.modules.sparse_modules", "ToDense"),
        ("mx_driving.modules.sparse_structure", "SparseConvTensor"),
    ],
)
def test_a_pickle_finds_each_shared_class_by_its_first_path(path, name):
    found = pickle.loads(f"ccompat.{path}\n{name}\n.".encode())
    assert (found.__name__, found.__module__.rpartition(".")[0]) == (name, "compat._shared.spconv1")


def test_scatter_nd_places_rows():
    dense = scatter_nd(torch.tensor([[2], [0]]), torch.tensor([[1, 2], [3, 4]]), [3, 2])
    assert dense.tolist() == [[3, 4], [0, 0], [1, 2]]
    assert scatter_nd(torch.tensor([[1, 0]]), torch.tensor([5]), (2, 1)).tolist() == [[0], [5]]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="indices"):
        scatter_nd(torch.tensor([[3]]), torch.ones(1), [3])
    with pytest.raises(TypeError, match="input"):
        sparse_conv.SubMConv2d(3, 4, 3)(torch.ones(1, 3))
    with pytest.raises(ValueError, match="indice_pairs"):
        sparse_ops.indice_maxpool(
            torch.ones(1, 1), torch.ones(1, 2, 1).int(), torch.ones(1).int(), 2
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(2, 2), (3, 4), (3, 1)])
def test_any_submanifold_kernel_and_its_inverse_match_dense_convolution(size, backend):
    x, padding = cloud(2), [taps // 2 for taps in size]
    layer = sparse_conv.SubMConv2d(3, 3, size, indice_key="same").double()
    weight = layer.weight.permute(3, 2, 0, 1)
    dense = functional.conv2d(x.dense(), weight, layer.bias, padding=padding)
    for y in (layer(x), layer(x)):
        assert_matches(y.features, x.indices, dense, (x.features, layer.weight))
    sites, *tables = sparse_ops.get_indice_pairs(x.indices, 2, x.spatial_shape, size, subm=True)
    features = sparse_functional.indice_conv(x.features, layer.weight, *tables, len(sites))
    assert_matches(features + layer.bias, sites, dense, (x.features, layer.weight))

    inverse = sparse_conv.SparseInverseConv2d(3, 2, size, "same").double()
    spread = functional.conv_transpose2d(
        x.dense(), inverse.weight.permute(2, 3, 0, 1), inverse.bias
    )
    dense = spread[:, :, padding[0] :, padding[1] :]
    assert_matches(inverse(x).features, x.indices, dense, (x.features, inverse.weight))


@pytest.mark.parametrize(("size", "inverse_size"), [(2, 3), (3, 2)])
def test_the_inverse_of_a_submanifold_layer_needs_its_size(size, inverse_size):
    y = sparse_conv.SubMConv2d(3, 3, size, indice_key="same")(cloud(2))
    with pytest.raises(AssertionError, match=rf"kernel_size \[{size}, {size}\]"):
        sparse_conv.SparseInverseConv2d(3, 2, inverse_size, "same")(y)
