"""Cases that spconv gets wrong, and the oddities of its that checkpoints depend on."""

import pytest
import torch
from torch import nn

import compat.spconv.pytorch as spconv


def test_same_bits_twice_on_two_threads(backend, cloud):
    torch.set_num_threads(2)
    x, layer = cloud(4000, (12, 30, 30), 16), spconv.SubMConv3d(16, 16, 3)

    def run():
        output = layer(x).features
        return output, *torch.autograd.grad(output.square().sum(), [x.features, layer.weight])

    torch.testing.assert_close(run(), run(), rtol=0, atol=0)


def test_the_largest_grid(tensor, weighted):
    x = tensor([[1], [10], [100]], [[0, 0, 5, 5], [0, 2**30, 5, 6], [0, 0, 5, 6]], [2**31 - 1] * 3)
    layer = weighted(spconv.SubMConv3d(1, 1, 3, bias=False), 1)
    assert layer(x).features.tolist() == [[101], [10], [101]]


def test_far_sites_never_collide(backend, tensor, weighted):
    x = tensor([[1], [10]], [[0, 0, 5, 5], [0, 1024, 5, 6]], [2048] * 3)
    layer = weighted(spconv.SubMConv3d(1, 1, 3, bias=False), 1)
    assert layer(x).features.tolist() == [[1], [10]]


def test_bias_in_eval_mode(backend, tensor, weighted):
    layer = weighted(spconv.SubMConv1d(1, 1, 3), 2).eval()
    nn.init.constant_(layer.bias, -5)
    assert layer(tensor([[1]], [[0, 0]], [3])).features.tolist() == [[-3]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_rounds_once(backend, cloud, dtype):
    x, layer = cloud(300, dtype=dtype), spconv.SparseConv3d(3, 5, 3, 2).to(dtype)
    output = layer(x).features
    exact = layer.double()(x.replace_feature(x.features.double())).features
    assert output.dtype == dtype
    torch.testing.assert_close(output.double(), exact, rtol=torch.finfo(dtype).eps, atol=1e-6)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_equals_casting_by_hand(backend, cloud, dtype, kernel, training):
    x, layer = cloud(300), spconv.SubMConv3d(3, 5, kernel).train(training)
    with torch.autocast("cpu", dtype):
        output = layer(x).features
    grads = torch.autograd.grad(output.sum(), [x.features, layer.weight])
    expected = layer.to(dtype)(x.replace_feature(x.features.to(dtype))).features
    expected_grads = torch.autograd.grad(expected.sum(), [x.features, layer.weight])
    assert output.dtype == dtype
    assert torch.equal(output, expected)
    torch.testing.assert_close(grads, [grad.float() for grad in expected_grads], rtol=0, atol=0)


def test_global_average_keeps_every_channel(tensor):
    x = tensor([[1, 2], [3, 6]], [[0, 0], [0, 1]], [2])
    assert spconv.SparseGlobalAvgPool()(x).tolist() == [[2, 4]]


def test_global_average_of_bfloat16_accumulates_in_float32(cloud):
    x = cloud(1000).replace_feature(torch.ones(1000, 1, dtype=torch.bfloat16))
    assert spconv.SparseGlobalAvgPool()(x).tolist() == [[1], [1]]


def test_global_max_is_a_true_maximum(tensor):
    x = tensor([[-3, 0, 1], [-1, 0, torch.nan]], [[1, 0], [1, 1]], [2], 2)
    output = spconv.SparseGlobalMaxPool()(x)
    output.sum().backward()
    expected = torch.tensor([[0, 0, 0], [-1, 0, torch.nan]])
    torch.testing.assert_close(output, expected, equal_nan=True)
    assert x.features.grad.tolist() == [[0, 1, 0], [1, 0, 1]]


def test_average_pool_shares_its_gradient(backend, tensor):
    x = tensor([[1], [3]], [[0, 0], [0, 1]], [3])
    spconv.SparseAvgPool1d(3)(x).features.sum().backward()
    assert x.features.grad.tolist() == [[0.5], [0.5]]


def test_add_in_place(tensor):
    x, y = tensor([[1]], [[0, 0]], [1]), tensor([[-4]], [[0, 0]], [1])
    same, sharer = x, x.shadow_copy()
    x += y
    assert x is same
    assert (x.features.tolist(), sharer.features.tolist()) == ([[-3]], [[1]])


@pytest.mark.parametrize("rows", [[1], [False, True]])
def test_select_by_index(tensor, rows):
    x = spconv.SubMConv1d(1, 1, 3, indice_key="key")(tensor([[1], [2]], [[0, 0], [0, 3]], [4]))
    selection = x.select_by_index(torch.tensor(rows))
    assert selection.indices.tolist() == [[0, 3]]
    assert torch.equal(selection.features, x.features[1:])
    assert (list(selection.indice_dict), list(x.indice_dict)) == ([], ["key"])


def test_join_of_different_widths(tensor):
    parts = [tensor([[1]], [[0, 0]], [1]), tensor([[2, 3, 4]], [[0, 0]], [1])]
    assert spconv.JoinTable()(parts).features.tolist() == [[1, 2, 3, 4]]


def test_empty_mean_is_each_voxels_own(backend):
    generator = spconv.utils.PointToVoxel([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 10, 2)
    points = torch.tensor([[3.5, 0.5, 1.5], [0.5, 0.5, 0.5]])
    voxels, _, counts = generator(points, empty_mean=True)
    assert voxels.tolist() == [[[3.5, 0.5, 1.5]] * 2, [[0.5, 0.5, 0.5]] * 2]
    assert counts.tolist() == [1, 1]


@pytest.mark.parametrize("extent", [(4000, 4000, 200), (10**6, 10**6, 10**6)])
def test_voxel_memory_follows_the_points(backend, extent):
    generator = spconv.utils.PointToVoxel([1, 1, 1], [0, 0, 0, *extent], 3, 2**31 - 1, 2)
    _, sites, _ = generator(torch.tensor([[3999.5, 17.5, 199.5]]))
    assert sites.tolist() == [[199, 17, 3999]]


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, spconv.SparseBatchNorm])
def test_no_rows(backend, cloud, unet, norm):
    net = spconv.SparseSequential(
        unet(spconv), spconv.SparseAvgPool3d(2), nn.Linear(2, 11), norm(11, momentum=None)
    )
    before = {name: value.clone() for name, value in net.state_dict().items()}
    output = net(cloud(0))
    assert (output.features.shape, output.indices.shape) == ((0, 11), (0, 4))
    assert torch.equal(output.dense(), torch.zeros(2, 11, 6, 8, 7))
    output.dense().sum().backward()
    for parameter in net.parameters():
        assert torch.equal(parameter.grad, torch.zeros_like(parameter))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "recast", [lambda t: t.T.contiguous().T, torch.Tensor.long], ids=["transposed", "int64"]
)
def test_any_layout_of_indices(backend, cloud, unet, recast):
    x, net = cloud(), unet(spconv)
    y = spconv.SparseConvTensor(x.features.T.contiguous().T, recast(x.indices), [7, 9, 8], 2)
    for layer in (net, net[0], spconv.SubMConv3d(3, 2, 1), spconv.SparseMaxPool3d(2)):
        output, expected = layer(y), layer(x)
        assert output.indices.is_contiguous()
        torch.testing.assert_close(output.indices, expected.indices)
        torch.testing.assert_close(output.features, expected.features)


def test_repeated_sites(backend, tensor, weighted):
    x = tensor([[1], [10], [100]], [[0, 2], [0, 2], [0, 1]], [4])
    submanifold = weighted(spconv.SubMConv1d(1, 1, 3, bias=False), [1, 2, 3])
    assert submanifold(x).features.tolist() == [[102], [120], [203]]
    strided = weighted(spconv.SparseConv1d(1, 1, 2, 2, bias=False), [1, 2])
    assert strided(x).features.tolist() == [[200], [11]]
    assert spconv.functional.sparse_add(x, x).features.tolist() == [[200], [22]]
    assert x.dense().tolist() == [[[0, 100, 10, 0]]]
    x.dense().sum().backward()
    assert x.features.grad.tolist() == [[0], [1], [1]]


@pytest.mark.parametrize(("kernel", "weights"), [(1, [2]), (3, [0, 2, 0])])
def test_add_input(backend, tensor, weighted, kernel, weights):
    layer = weighted(spconv.SubMConv1d(1, 1, kernel, bias=False), weights)
    output = layer(tensor([[3]], [[0, 0]], [2]), tensor([[-10]], [[0, 0]], [2]))
    assert output.features.tolist() == [[-4]]


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (spconv.SubMConv1d, {"stride": 2, "padding": 1}, [1, 2, 3]),
        (spconv.SparseConv1d, {}, [1, 2, 3]),
        (spconv.SparseConvTranspose1d, {}, [1, 2, 3]),
        (spconv.SparseInverseConv1d, {}, [1, 2, 3]),
        (spconv.SparseConv1d, {"stride": 2}, [1, 3, 5]),
        (spconv.SparseConvTranspose1d, {"stride": 2}, [1, 3, 5]),
    ],
)
def test_oddity_of_a_kernel_of_volume_one(backend, tensor, weighted, kind, options, expected):
    layer = weighted(kind(2, 3, 1, indice_key="key", bias=False, **options), range(1, 7))
    output = layer(tensor([[1, 0]], [[0, 0]], [4]))
    assert output.features.tolist() == [expected]
    assert ("key" in output.indice_dict) == (expected == [1, 3, 5])


def test_oddity_of_max_pooling(backend, tensor):
    x = tensor([[-1, 4], [-3, 4]], [[0, 0], [0, 1]], [2])
    output = spconv.SparseMaxPool1d(2)(x).features
    output.sum().backward()
    assert output.tolist() == [[0, 4]]
    assert x.features.grad.tolist() == [[0, 1], [0, 1]]


def test_oddity_of_the_transposed_size(backend, tensor):
    output = spconv.SparseConvTranspose1d(1, 1, 3, 2, dilation=2)(tensor([[1]], [[0, 3]], [4]))
    assert (output.spatial_shape, output.indices.tolist()) == ([9], [[0, 6], [0, 8]])
