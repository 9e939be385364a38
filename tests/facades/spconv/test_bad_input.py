"""Bad input raises an error that names the cause."""

import numpy as np
import pytest
import torch

import compat.spconv.pytorch as spconv
from compat.spconv.utils import Point2VoxelCPU3d

TAKERS = {
    "submanifold": lambda x: spconv.SubMConv2d(3, 4, 3)(x),
    "pointwise": lambda x: spconv.SubMConv2d(3, 4, 1)(x),
    "strided": lambda x: spconv.SparseConv2d(3, 4, 3, 2)(x),
    "transposed": lambda x: spconv.SparseConvTranspose2d(3, 4, 3, 2)(x),
    "max_pool": lambda x: spconv.SparseMaxPool2d(2)(x),
    "avg_pool": lambda x: spconv.SparseAvgPool2d(2)(x),
    "global_max": lambda x: spconv.SparseGlobalMaxPool()(x),
    "global_avg": lambda x: spconv.SparseGlobalAvgPool()(x),
    "add": lambda x: spconv.functional.sparse_add(x, x),
    "dense": lambda x: x.dense(),
}
FAULTS = [
    ({"indices": [[0, 1, -1]]}, ValueError, r"coordinate -1 .* spatial_shape \[5, 6\]"),
    ({"indices": [[0, 5, 1]]}, ValueError, r"coordinate 5 .* spatial_shape \[5, 6\]"),
    ({"indices": [[0, 2**32, 1]]}, ValueError, "coordinate 4294967296"),
    ({"indices": [[2, 1, 1]]}, ValueError, "sample index 2, outside batch_size 2"),
    ({"indices": [[-1, 1, 1]]}, ValueError, "sample index -1"),
    ({"indices": [[0.0, 1, 1]]}, TypeError, "indices .*float32"),
    ({"indices": [[0, 1]]}, ValueError, r"indices must have shape \[rows, 3\]"),
    ({"features": (7, 3)}, ValueError, r"features has 7 .* has 1|indices has 1 .* not \[7, 3\]"),
    ({"features": (1, 3, 1)}, ValueError, r"features must have shape .* not \[1, 3, 1\]"),
    ({"batch_size": 2.5}, TypeError, "batch_size must be an int, not 2.5"),
]


@pytest.mark.parametrize("taker", TAKERS)
def test_bad_tensor(backend, taker):
    for fault, error, message in FAULTS:
        parts = {"features": (1, 3), "indices": [[0, 1, 1]], "batch_size": 2, **fault}
        features, indices = torch.ones(parts["features"]), torch.tensor(parts["indices"])
        x = spconv.SparseConvTensor(features, indices, [5, 6], parts["batch_size"])
        with pytest.raises(error, match=message):
            TAKERS[taker](x)


@pytest.mark.parametrize("kernel", [1, 3])
def test_layer_and_tensor_disagree(backend, cloud, kernel):
    layer, x = spconv.SubMConv3d(3, 4, kernel), cloud()
    with pytest.raises(ValueError, match="5 channels, but the layer takes 3"):
        layer(cloud(channels=5))
    with pytest.raises(TypeError, match=r"float64, but weight has torch\.float32"):
        layer(cloud(dtype=torch.float64))
    with pytest.raises(TypeError, match=r"features .*int64"):
        layer(x.replace_feature(x.features.long()))
    with pytest.raises(ValueError, match=r"3-D layer .* \[4, 4\]"):
        layer(cloud(shape=(4, 4)))
    with pytest.raises(TypeError, match=r"SparseConvTensor, not torch\.Tensor"):
        layer(x.features)
    with pytest.raises(ValueError, match="60 and 1 rows"):
        layer(x, cloud(1, channels=4))


def test_window_does_not_fit(backend, cloud):
    with pytest.raises(ValueError, match=r"spatial_shape \[2, 9\] gives the output shape \[0, 4\]"):
        spconv.SparseConv2d(3, 4, 3, 2)(cloud(shape=(2, 9)))
    with pytest.raises(ValueError, match="kernel_size must be odd"):
        spconv.SubMConv3d(3, 4, 2)(cloud())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 2}, "groups must be 1"),
        ({"kernel_size": (3, 3)}, "kernel_size must have one value for each of 3 axes"),
        ({"stride": 0}, "stride must be from 1"),
        ({"padding": -1}, "padding must be from 0"),
        ({"in_channels": 0}, "in_channels"),
        ({"kernel_size": 1, "padding": 1}, "needs padding 0"),
    ],
)
def test_bad_layer(options, message):
    with pytest.raises(ValueError, match=message):
        spconv.SparseConv3d(**{"in_channels": 4, "out_channels": 4, "kernel_size": 3, **options})


def test_an_unknown_activation_is_refused():
    with pytest.raises(ValueError, match="act_type"):
        spconv.conv.SparseConvolution(3, 4, 4, act_type="ReLU")


def test_operands_disagree(cloud):
    x = cloud()
    for merge in (spconv.AddTable(), spconv.JoinTable(), spconv.tables.AddTableMisaligned()):
        with pytest.raises(ValueError, match="at least one"):
            merge([])
        with pytest.raises(ValueError, match="spatial_shape"):
            merge([x, cloud(shape=(7, 9, 9))])
        with pytest.raises(ValueError, match="batch_size"):
            merge([x, cloud(batch_size=3)])
    for merge in (spconv.AddTable(), spconv.JoinTable()):
        with pytest.raises(ValueError, match="same sites"):
            merge([x, cloud()])
    for merge in (spconv.AddTable(), spconv.tables.AddTableMisaligned()):
        with pytest.raises(ValueError, match=r"channels, but have \[3, 1\]"):
            merge([x, x.replace_feature(x.features[:, :1])])


def test_bad_points(backend):
    generator = spconv.utils.PointToVoxel([1, 1, 1], [0, 0, 0, 4, 4, 4], 4, 10, 2)
    with pytest.raises(ValueError, match=r"num_point_features 4, not \[6, 5\]"):
        generator(torch.zeros(6, 5))
    with pytest.raises(TypeError, match=r"points must be a torch\.Tensor"):
        generator(np.zeros((6, 4), np.float32))
    with pytest.raises(ValueError, match="voxel size must be positive"):
        spconv.utils.PointToVoxel([1, 0, 1], [0, 0, 0, 4, 4, 4], 4, 10, 2)
    with pytest.raises(ValueError, match="needs 3 values"):
        Point2VoxelCPU3d([1, 1], [0, 0, 4, 4], 4, 10, 2)
    for row in (-2, 3):
        with pytest.raises(ValueError, match=f"holds {row}, .* 3 rows"):
            spconv.utils.gather_features_by_pc_voxel_id(torch.ones(3, 2), torch.tensor([0, row]))


def test_implicit_gemm_refuses_the_residual_of_int8():
    features, partners = torch.ones(1, 1), torch.zeros(1, 1, dtype=torch.int32)
    arguments = features, torch.ones(1, 1, 1), partners, [], [], 1, [], False, False
    with pytest.raises(NotImplementedError, match="output_add"):
        spconv.ops.implicit_gemm(*arguments, output_add=features)
