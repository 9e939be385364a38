"""The tensor, the containers, stored state and the voxel generators."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import compat
import compat.spconv.pytorch as spconv
from compat.spconv.utils import Point2VoxelCPU2d


def test_short_form():
    assert all(getattr(compat, name) is getattr(spconv, name) for name in spconv.__all__)
    assert compat.conv is spconv.conv


def test_dense_and_back(cloud):
    x = cloud()
    last = x.dense(channels_first=False)
    assert x.dense().is_contiguous()
    assert torch.equal(spconv.ToDense()(x), last.movedim(-1, 1))
    assert torch.equal(last[tuple(x.indices.T)], x.features)
    y = spconv.SparseConvTensor.from_dense(last)
    assert y.indices.dtype == torch.int32
    assert y.indices.tolist() == sorted(x.indices.tolist())
    assert (y.spatial_shape, y.batch_size, y.spatial_size) == ([7, 9, 8], 2, 504)
    (grad,) = torch.autograd.grad(y.features.square().sum(), x.features)
    assert torch.equal(grad, 2 * x.features)


def test_dense_labels(tensor):
    labels = tensor([[0]], [[0, 1]], [3]).replace_feature(torch.tensor([[7]]))
    torch.testing.assert_close(labels.dense(), torch.tensor([[[0, 7, 0]]]))


def test_tensor_arithmetic(tensor):
    x, offset = tensor([[1, -2]], [[0, 0]], [1]), torch.tensor([10.0, 20])
    assert (x + offset).features.tolist() == (offset + x).features.tolist() == [[11, 18]]
    assert (x + x).minus().features.tolist() == [[-2, 4]]
    assert x.minus().indice_dict is x.indice_dict
    other = x.shadow_copy()
    x.features = offset[None]
    assert (x.dense().tolist(), other.features.tolist()) == ([[[10], [20]]], [[1, -2]])


def test_sequential_names_and_indexing():
    first, second = nn.ReLU(), spconv.SparseReLU()
    net = spconv.SparseSequential(OrderedDict(a=first), b=second)
    net.add(first)
    assert list(net._modules) == ["a", "b", "2"]
    assert (len(net), net[1], net[-1], list(net)) == (3, second, first, [first, second, first])
    with pytest.raises(IndexError, match="index 3"):
        net[3]
    with pytest.raises(ValueError, match="named 'a'"):
        spconv.SparseSequential(OrderedDict(a=first), a=second)


def test_branches(tensor):
    x, relu = tensor([[-1], [2]], [[0, 0], [0, 2]], [3]), spconv.SparseReLU()
    branches = spconv.ConcatTable().add(spconv.Identity()).add(relu).add(relu)
    joined = spconv.SparseSequential(branches, spconv.JoinTable(), spconv.SparseIdentity())
    assert joined(x).features.tolist() == [[-1, 0, 0], [2, 2, 2]]
    summed = spconv.SparseSequential(
        branches, spconv.AddTable(), spconv.RemoveGrid(), spconv.ToDense(), nn.Flatten()
    )
    assert summed(x).tolist() == [[-1, 0, 6]]


def test_sparse_batch_norm(cloud):
    x = cloud()
    assert torch.equal(spconv.SparseBatchNorm(3)(x).features, nn.BatchNorm1d(3)(x.features))


def test_finding_layers(unet):
    net = nn.ModuleDict({"body": unet(spconv)})
    spconv.assign_name_for_sparse_modules(net)
    assert net["body"][3]._sparse_unique_name == "body.3"
    assert sum(map(spconv.modules.is_sparse_conv, net.modules())) == 8


def test_pointwise_layers_are_dispatched(backend, cloud):
    with compat.trace() as trace:
        spconv.SubMConv3d(3, 4, 1)(cloud())
    assert [(call.op, call.backend) for call in trace.calls] == [("sparse_conv", backend)]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_modules_and_tensors_copy(backend, cloud, unet, clone):
    net, x = unet(spconv), cloud()
    with torch.no_grad():
        x = spconv.SubMConv3d(3, 3, 3, indice_key="fine")(x)
    twin = clone(net)
    assert torch.equal(twin(clone(x)).features, net(x).features)
    twin.load_state_dict({k: v for k, v in net.state_dict().items() if "max_num" not in k})
    assert (twin[3].get_max_num_voxels().item(), net[3].get_max_num_voxels() > 0) == (0, True)


def test_voxel_count_is_the_most_seen(tensor):
    for layer in (
        spconv.SparseConv1d(1, 1, 2, 2, record_voxel_count=True),
        spconv.SparseMaxPool1d(2, record_voxel_count=True),
    ):
        layer(tensor([[1], [1], [1]], [[0, 0], [0, 1], [0, 2]], [4]))
        layer(tensor([[1]], [[0, 0]], [4]))
        count = layer.state_dict()["max_num_voxels_during_training"]
        torch.testing.assert_close(count, torch.tensor([2], dtype=torch.int32))
    assert spconv.SparseMaxPool1d(2).get_max_num_voxels() is None


POINTS = [[2.5, 0.5], [9, 0], [0.5, 1.5], [2.25, 0.25], [np.nan, 0], [2.75, 0], [1.5, 1.5]]


def test_points_to_voxels_and_back(backend):
    generator = pickle.loads(pickle.dumps(spconv.utils.PointToVoxel([1, 1], [0, 0, 3, 2], 2, 2, 2)))
    voxels, sites, counts, ids = generator.generate_voxel_with_id(torch.tensor(POINTS))
    assert voxels.tolist() == [[[2.5, 0.5], [2.25, 0.25]], [[0.5, 1.5], [0, 0]]]
    assert (sites.tolist(), counts.tolist()) == ([[0, 2], [1, 0]], [2, 1])
    assert ids.tolist() == [0, -1, 1, 0, -1, 0, -1]
    labels = spconv.utils.gather_features_by_pc_voxel_id(torch.tensor([4, 7]), ids, -9)
    assert labels.tolist() == [4, -9, 7, 4, -9, 4, -9]


def test_numpy_points(backend):
    generator = Point2VoxelCPU2d([1, 1], [0, 0, 3, 2], 2, 2, 3)
    points = np.array(POINTS[::-1])[::-1]
    points.flags.writeable = False
    voxels, sites, counts = generator.point_to_voxel_empty_mean(points)
    assert generator.grid_size == [2, 3]
    assert voxels.numpy().dtype == np.float32
    assert voxels.numpy()[1].tolist() == [[0.5, 1.5]] * 3
    assert (sites.numpy_view().tolist(), counts.numpy().tolist()) == ([[0, 2], [1, 0]], [3, 1])
    assert generator.point_to_voxel(points[:0])[0].shape == [0, 3, 2]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_network_gives_the_eager_result(backend):
    net = spconv.SparseSequential(
        spconv.SubMConv2d(2, 3, 3), torch.nn.ReLU(), spconv.SparseConv2d(3, 4, 3, 2, 1)
    )
    x = spconv.SparseConvTensor.from_dense(torch.randn(2, 5, 7, 2))
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(net, backend="aot_eager")(x).dense(), net(x).dense()
        )
