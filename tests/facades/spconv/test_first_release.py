"""Programs written for spconv 1, and those that choose between it and spconv 2."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import compat.spconv as spconv
import compat.spconv.pytorch as second
from compat.spconv import constants, functional, ops


def first(x):
    return spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)


def network(library):
    return library.SparseSequential(
        library.SubMConv3d(3, 6, 3, indice_key="fine"),
        nn.BatchNorm1d(6),
        library.SparseConv3d(6, 8, 3, 2, 1, indice_key="down"),
        library.SubMConv3d(8, 8, 1),
        nn.Tanh(),
        library.SparseInverseConv3d(8, 6, 3, "down"),
        library.ConcatTable()
        .add(library.SubMConv3d(6, 6, 3, indice_key="fine"))
        .add(library.Identity()),
        library.AddTable(),
        library.ConcatTable().add(library.SubMConv3d(6, 6, (1, 3, 5))).add(library.Identity()),
        library.JoinTable(),
        library.SparseMaxPool3d(2),
        library.SparseConvTranspose3d(12, 2, 3, 2, 1),
        library.ToDense(),
    )


def by_offsets(x, weight, offsets):
    """The sum over the taps of the row at each tap's offset, times the tap's `[in, out]`."""
    rows = {tuple(site): row for row, site in enumerate(x.indices.tolist())}
    output = torch.zeros(len(rows), weight.shape[-1])
    for site, row in rows.items():
        for tap, offset in zip(weight.flatten(0, -3), offsets, strict=False):
            neighbour = (site[0], *map(sum, zip(site[1:], offset, strict=True)))
            if neighbour in rows:
                output[row] += x.features[rows[neighbour]] @ tap
    return output


@pytest.mark.oracle
def test_a_network_is_spconv_2s_with_its_weights_converted(backend, real, cloud):
    x, ours, theirs = cloud(200), network(spconv), network(real)
    ours.load_state_dict(theirs.state_dict())
    assert ours[0].weight.shape == (3, 3, 3, 3, 6)
    given = real.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)
    assert_close(ours(first(x)), theirs(given))


def test_gradients_are_spconv_2s(backend, cloud):
    x, ours, theirs = cloud(200, dtype=torch.float64), network(spconv), network(second)
    ours.double().load_state_dict(theirs.double().state_dict())
    found = torch.autograd.grad(ours(first(x)).square().sum(), [x.features, ours[0].weight])
    wanted = torch.autograd.grad(theirs(x).square().sum(), [x.features, theirs[0].weight])
    assert_close(found, (wanted[0], wanted[1].movedim(0, -1)))


@pytest.mark.parametrize("size", [1, 3])
def test_a_checkpoint_of_spconv_1_is_never_transposed(cloud, monkeypatch, size):
    """With three channels, a kernel of 3 has the same shape in both layouts."""
    x, weight = cloud(200), torch.randn(size, size, size, 3, 3)
    offsets = list(itertools.product(range(-(size // 2), size // 2 + 1), repeat=3))
    expected = by_offsets(x, weight, offsets)
    # mmdet3d does this, to convert what the layers of spconv 2 load.
    with monkeypatch.context() as patch:
        patch.setattr(second.SparseModule, "_load_from_state_dict", None)
        layer = spconv.SubMConv3d(3, 3, size, bias=False)
        layer.load_state_dict({"weight": weight})
    assert_close(layer(first(x)).features, expected)
    assert_close(layer.state_dict()["weight"], weight)

    # Every release reads the memory of a kernel of one tap as [in, out].
    for layout, saved in (("RSCK", weight), ("RSKC", weight.mT if size > 1 else weight)):
        monkeypatch.setattr(constants, "SAVED_WEIGHT_LAYOUT", layout)
        layer = second.SubMConv3d(3, 3, size, bias=False)
        layer.load_state_dict({"weight": saved})
        assert_close(layer(x).features, expected)


def test_a_shared_key_gives_its_neighbours_to_other_kernels(backend, cloud):
    """Cylinder3D's checkpoints were trained so."""
    x, offsets = first(cloud(300)), list(itertools.product([0], [-1, 0, 1], [-1, 0, 1]))
    for size in [(1, 3, 3), (3, 1, 3), 3]:
        layer = spconv.SubMConv3d(3, 2, size, bias=False, indice_key="a")
        assert_close(layer(x).features, by_offsets(x, layer.weight, offsets))
    with pytest.raises(ValueError, match="'a' was stored with a kernel of 9 taps"):
        spconv.SubMConv3d(3, 2, (1, 1, 3), indice_key="a")(x)
    with pytest.raises(ValueError, match="needs a key of its own"):
        spconv.SparseConv3d(3, 2, 3, 2, indice_key="a")(x)
    inverse = spconv.SparseInverseConv3d(3, 2, (1, 3, 3), "a", bias=False)
    assert_close(inverse(x).features, by_offsets(x, inverse.weight, offsets[::-1]))
    with pytest.raises(ValueError, match="the layer with indice_key 'b'"):
        spconv.SparseInverseConv3d(3, 2, (1, 3, 3), "b")(x)


@pytest.mark.parametrize(("size", "dilation"), [(3, 2), (2, 1)])
@pytest.mark.parametrize("rows", [0, 60])
def test_a_submanifold_pads_by_half_its_size(cloud, size, dilation, rows):
    x = first(cloud(rows, (7, 9)))
    steps = [tap * dilation - size // 2 for tap in range(size)]
    offsets = list(itertools.product(steps, steps))
    offsets[len(offsets) // 2] = (0, 0)
    layer = spconv.SubMConv2d(3, 2, size, dilation=dilation, bias=False, indice_key="a")
    expected = by_offsets(x, layer.weight, offsets)
    tables = ops.get_indice_pairs(x.indices, 2, (7, 9), size, dilation=dilation, subm=True)[1:]
    assert_close(layer(x).features, expected)
    assert_close(layer(x).features, expected)  # This one finds its key.
    assert_close(functional.indice_subm_conv(x.features, layer.weight, *tables, rows), expected)


def test_a_kernel_of_one_tap_ignores_its_stride(cloud):
    x, layer = first(cloud()), spconv.SparseConv3d(3, 2, 1, stride=2, use_hash=True)
    y = layer(x)
    assert (y.spatial_shape, y.indices.tolist()) == (x.spatial_shape, x.indices.tolist())
    assert_close(y.features, x.features @ layer.weight[0, 0, 0] + layer.bias)


def test_a_key_on_other_sites_is_replaced(cloud):
    x, y, layer = first(cloud()), first(cloud()), spconv.SubMConv3d(3, 2, 3, indice_key="a")
    expected = layer(y).features
    x.indice_dict = y.indice_dict
    layer(x)
    assert_close(layer(y).features, expected)


def test_an_entry_unpacks_and_may_be_a_plain_tuple(backend, cloud):
    x = first(cloud())
    down = spconv.SparseConv3d(
        3, 4, 3, 2, 1, bias=False, indice_key="a", algo=spconv.ConvAlgo.Batch
    )
    up = spconv.SparseInverseConv3d(4, 2, 3, "a", bias=False)
    y = down(x)
    assert y.indice_dict is x.indice_dict
    outputs, inputs, *tables, shape = entry = y.indice_dict["a"]
    assert_close((outputs, inputs, shape), (y.indices, x.indices, x.spatial_shape))
    assert_close(entry[2:4], ops.get_indice_pairs(x.indices, 2, shape, 3, 2, 1)[1:])
    forward = functional.indice_conv(x.features, down.weight, *tables, len(outputs), down.algo)
    assert_close(forward, y.features)
    expected = up(y)
    assert_close(functional.indice_inverse_conv(forward, up.weight, *tables, 60), expected.features)
    gradients = torch.autograd.grad(y.features, [x.features, down.weight], forward)
    assert_close(ops.indice_conv_backward(x.features, down.weight, forward, *tables), gradients)
    assert_close(up(pickle.loads(pickle.dumps(y))).dense(), expected.dense())
    x.indice_dict["a"] = tuple(entry)
    assert_close(up(down(x)).dense(), expected.dense())


def test_assigning_features_and_folding_norms(cloud):
    x = spconv.SparseConvTensor.from_dense(cloud().dense(channels_first=False))
    net = spconv.SparseSequential(spconv.SubMConv3d(3, 4, 3), nn.BatchNorm1d(4))
    y = net(x)
    y.features = y.features.relu()
    assert (type(y), y.dense().min(), y.sparity) == (spconv.SparseConvTensor, 0, 60 / 1008)
    assert_close(copy.deepcopy(net).eval().fused()(x).features, net.eval()(x).features)


def test_pillar_scatter():
    features, places = (
        torch.tensor([[[1.0, 2], [3, 4]]]),
        torch.tensor([[[1.0, 0], [9, 9], [0, 0], [0, 1]]]),
    )
    canvas = ops.pillar_scatter(features, places, torch.tensor([2, 2, 1, 2]))
    assert canvas.tolist() == [[[[0, 2]], [[0, 4]]], [[[1, 0]], [[3, 0]]]]


def test_the_two_releases_layers_refuse_each_others_tensor(cloud):
    for layer in (spconv.SubMConv3d(3, 3, 3), spconv.SparseMaxPool3d(2)):
        with pytest.raises(TypeError, match="is a layer of spconv 1"):
            layer(cloud())
    with pytest.raises(TypeError, match=r"takes compat\.spconv\.pytorch\.SparseConvTensor"):
        second.SubMConv3d(3, 3, 3)(first(cloud()))


def test_a_saved_layout_leaves_a_checkpoint_of_spconv_2_alone(monkeypatch):
    monkeypatch.setattr(constants, "SAVED_WEIGHT_LAYOUT", "RSCK")
    saved, layer = second.SubMConv3d(4, 5, 3), second.SubMConv3d(4, 5, 3)
    layer.load_state_dict(saved.state_dict())
    assert torch.equal(layer.weight, saved.weight)


def test_a_backward_function_works_in_inference_mode(cloud):
    x, weight = cloud(60), torch.randn(3, 3, 3, 3, 2, requires_grad=True)
    grad, where = torch.randn(60, 2), (x.indices, x.batch_size, x.spatial_shape)
    offsets = list(itertools.product([-1, 0, 1], repeat=3))
    expected = torch.autograd.grad(by_offsets(x, weight, offsets), [x.features, weight], grad)
    with torch.inference_mode():
        tensors = x.features.clone(), weight.clone(), grad.clone()
        tables = ops.get_indice_pairs(*where, subm=True)[1:]
        assert_close(ops.indice_conv_backward(*tensors, *tables, subm=True), expected)
