"""Voxels and sparse networks, exported from one cloud and run on others."""

import pytest
import torch
from torch import nn

import compat.spconv.pytorch as spconv
from compat._extensions.mmdet3d import voxel_layer, voxel_layer_xyz
from compat.mmcv import ops
from compat.spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id

from .exporting import BOTH_IF_ASKED, Calls, as_a_function, assert_exports, exported
from .test_every_op import not_found_in

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
GRID = [0.5, 0.5, 1], [0, 0, 0, 4, 3, 5]


def clouds():
    """The last has no point inside the grid."""
    return [[torch.rand(count, 4) * 5 - 0.3] for count in (30, 200, 3)] + [[-torch.ones(5, 4)]]


def test_voxels(dynamo):
    generator, hard = PointToVoxel(*GRID, 4, 50, 2), ops.Voxelization(*GRID, 3, 1000)
    dynamic, scatter = ops.Voxelization(*GRID, -1), ops.DynamicScatter(*GRID, False)

    def model(points):
        voxels, _, _, owners = results = generator.generate_voxel_with_id(points, empty_mean=True)
        back = gather_features_by_pc_voxel_id(voxels[:, 0], owners)
        return results, back, hard(points), scatter(points, dynamic(points))

    assert_exports(model, clouds(), dynamo, **CLOSE)


@BOTH_IF_ASKED
@pytest.mark.parametrize("extension", [voxel_layer, voxel_layer_xyz])
def test_mmdet3ds_extension_keeps_its_count_dynamic(extension, dynamo):
    def model(points):
        shapes = (99, 3), (99,), (points.shape[0], 3)
        cells, counts, of_points = (points.new_zeros(each, dtype=torch.int32) for each in shapes)
        voxels = points.new_zeros(99, 2, 4)
        count = extension.hard_voxelize(points, voxels, cells, counts, *GRID, 2, 99)
        filled = voxels[:count], cells[:count], counts[:count]
        extension.dynamic_voxelize(points, of_points, *GRID)
        return *filled, of_points

    assert_exports(as_a_function(model), clouds(), dynamo)


def test_a_network_from_points_to_a_dense_map(dynamo):
    generator = PointToVoxel(*GRID, 4, 100, 1)
    down = spconv.SparseSequential(
        spconv.SubMConv3d(4, 24, 3, indice_key="fine"),
        nn.BatchNorm1d(24),
        nn.ReLU(),
        spconv.SubMConv3d(24, 24, (1, 3, 1)),
    )
    coarse = spconv.SparseSequential(
        spconv.SparseConv3d(24, 5, (2, 1, 3), 2, (0, 0, 1), indice_key="down"),
        spconv.SubMConv3d(5, 5, 1),
        spconv.SparseInverseConv3d(5, 4, (2, 1, 3), "down"),
        spconv.SubMConv3d(4, 24, 3, indice_key="fine"),
    )
    last = spconv.SparseSequential(spconv.SparseMaxPool3d(2, 2), spconv.ToDense())

    def model(points):
        voxels, cells, _ = generator(points)
        sites = torch.cat([cells[:, :1] % 2, cells], 1)
        x = down(spconv.SparseConvTensor(voxels[:, 0], sites, [5, 6, 8], 2))
        y = spconv.AddTable()([x + x, coarse(x)])
        return y.features, y.indices, last(y)

    proto = assert_exports(Calls(model, down, coarse, last).eval(), clouds(), dynamo, **CLOSE)
    assert not not_found_in(proto.graph)  # In the ops' own samples the sites are constants.


@BOTH_IF_ASKED
def test_a_network_from_a_dense_map(dynamo):
    net = spconv.SparseSequential(spconv.SubMConv2d(2, 3, 3), nn.BatchNorm1d(3))
    model = Calls(lambda x: net(spconv.SparseConvTensor.from_dense(x)).dense(), net).eval()
    samples = [[torch.randn(batch, 4, 5, 2).relu() * scale] for batch, scale in ((2, 1), (3, 0))]
    assert_exports(model, samples, dynamo, **CLOSE)


def sites_of(rows, batch):
    """Some rows share a site."""
    sites = torch.stack([torch.randint(limit, (rows,)) for limit in (batch, 4, 5)], 1).int()
    sites[-1, 0] = batch - 1
    return [torch.randn(rows, 2), sites]


def test_mmcvs_layers_with_a_batch_size_from_the_data(dynamo):
    net = ops.SparseSequential(
        ops.SubMConv2d(2, 3, 3, indice_key="same"),
        nn.ReLU(),
        ops.SubMConv2d(3, 3, 3, indice_key="same"),
        ops.SparseConv2d(3, 2, 2, 2, indice_key="down"),
        ops.SparseInverseConv2d(2, 2, 2, "down"),
        ops.SparseConvTranspose2d(2, 1, (1, 2), 2),
    )

    def model(features, sites):
        return net(ops.SparseConvTensor(features, sites, [4, 5], sites[-1, 0] + 1)).dense()

    assert_exports(Calls(model, net), [sites_of(9, 2), sites_of(60, 3)], dynamo, **CLOSE)


def test_a_grid_that_the_data_decides_is_refused():
    def model(features, sites):
        return spconv.SparseConvTensor(features, sites, sites.amax(0)[1:] + 1, 2).dense()

    with pytest.raises(ValueError, match="spatial_shape comes from a tensor's values"):
        exported(model, [sites_of(9, 2)], dynamo=False)


def test_a_grid_too_large_for_a_table():
    layer = spconv.SubMConv2d(2, 2, 3)

    def model(features, sites):
        return layer(spconv.SparseConvTensor(features, sites, [2**20, 2**20], 3)).features

    proto = assert_exports(Calls(model, layer), [sites_of(9, 2), sites_of(60, 3)], False, **CLOSE)
    assert not not_found_in(proto.graph)
