"""The facade beside the real spconv."""

import inspect
import io
import operator

import pytest
import torch

import compat.spconv.pytorch as ours
import compat.spconv.utils

pytestmark = pytest.mark.oracle

IN_SUBMODULES = [
    "conv.SparseConvolution",
    "conv.SparseConvolution.forward",
    "pool.SparseMaxPool",
    "pool.SparseAvgPool",
    "modules.is_spconv_module",
    "modules.is_sparse_conv",
    "modules.SparseSyncBatchNorm",
    "tables.AddTableMisaligned",
    "ops.get_conv_output_size",
    "ops.get_deconv_output_size",
    "functional.sparse_add",
    "functional.sparse_add_hash_based",
    "utils.PointToVoxel",
    "utils.PointToVoxel.__call__",
    "utils.PointToVoxel.generate_voxel_with_id",
    "utils.gather_features_by_pc_voxel_id",
    "SparseSequential.add",
    *(
        f"SparseConvTensor.{method}"
        for method in ("dense", "from_dense", "replace_feature", "select_by_index")
    ),
]


def parameters(function):
    # spconv's tensor has a metaclass that hides its signature.
    if function.__name__ == "SparseConvTensor":
        function = function.__init__
    # The default act_type is a value of cumm's.
    return [
        (name, parameter.kind, None if name == "act_type" else parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def as_real(real, x):
    return real.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)


def sorted_rows(x):
    sites = x.indices.tolist()
    order = sorted(range(len(sites)), key=sites.__getitem__)
    return x.indices[order], x.features[order]


def test_names(real):
    theirs = {
        name: value.__module__
        for name, value in vars(real).items()
        if getattr(value, "__module__", "").startswith("spconv")
    }
    assert len(ours.__all__) == 39
    assert {name: getattr(ours, name).__module__ for name in ours.__all__} == {
        name: f"compat.{module}" for name, module in theirs.items()
    }
    assert [(a.name, a.value) for a in ours.ConvAlgo] == [(a.name, a.value) for a in real.ConvAlgo]


def test_signatures(real):
    for name in [*ours.__all__, *IN_SUBMODULES]:
        find = operator.attrgetter(name)
        assert parameters(find(ours)) == parameters(find(real)), name


def test_tensor_fields(real, cloud):
    x = cloud()
    assert vars(x).keys() == vars(as_real(real, x)).keys()


def test_first_weights_and_attributes(real):
    attributes = operator.attrgetter(
        *("ndim", "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation"),
        *("output_padding", "groups", "subm", "transposed", "inverse", "conv1x1", "indice_key"),
        *("fp32_accum", "record_voxel_count", "weight_shape", "name", "algo.name"),
    )
    for name in [name for name in ours.__all__ if "Conv" in name and name.endswith("d")]:
        for kernel in (1, 3):
            layers = []
            for library in (ours, real):
                torch.manual_seed(5)
                layers.append(getattr(library, name)(5, 7, kernel, indice_key="key", name="it"))
            assert attributes(layers[0]) == attributes(layers[1])
            torch.testing.assert_close(*[layer.state_dict() for layer in layers], rtol=0, atol=0)


def test_output_sizes(real):
    window = [3, 2, -1], [2, 3, 1], [1, 0, 0], [2, 1, 1]
    for name, arguments in (
        ("get_conv_output_size", ([11, 8, 5], *window)),
        ("get_deconv_output_size", ([11, 8, 5], [3, 2, 1], *window[1:], [0, 1, 2])),
    ):
        assert getattr(ours.ops, name)(*arguments) == getattr(real.ops, name)(*arguments)


@pytest.mark.parametrize("direction", ["from_spconv", "to_spconv"])
def test_unet_from_a_checkpoint(backend, real, unet, cloud, direction):
    mine, theirs = unet(ours).double(), unet(real).double()
    source, target = (theirs, mine) if direction == "from_spconv" else (mine, theirs)
    checkpoint = io.BytesIO()
    torch.save(source.state_dict(), checkpoint)
    checkpoint.seek(0)
    target.load_state_dict(torch.load(checkpoint))

    def run(net, x):
        output = net(x)
        sites, rows = sorted_rows(output)
        grads = torch.autograd.grad(rows.sin().sum(), [x.features, *net.parameters()])
        return output.spatial_shape, sites, rows, grads, net.state_dict()

    x = cloud(150, dtype=torch.float64)
    expected = run(theirs, as_real(real, x))
    torch.testing.assert_close(run(mine, x), expected, rtol=1e-10, atol=1e-10)
    assert list(mine.state_dict()) == list(theirs.state_dict())


@pytest.mark.parametrize("kind", ["SparseInverseConv3d", "SparseConvTranspose3d", "SparseConv3d"])
def test_kernels_of_volume_one(backend, real, cloud, kind):
    x, outputs = cloud(), []
    for library, given in ((ours, x), (real, as_real(real, x))):
        torch.manual_seed(1)
        middle = library.SparseConv3d(3, 4, 1, 2, indice_key="key")(given)
        output = getattr(library, kind)(4, 5, 1, indice_key="key")(middle)
        outputs.append((output.spatial_shape, *sorted_rows(output)))
    torch.testing.assert_close(*outputs)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dense_and_sums(real, cloud):
    x, y = cloud(300), cloud(200)
    total = ours.functional.sparse_add(x, y)
    expected = real.functional.sparse_add(as_real(real, x), as_real(real, y))
    torch.testing.assert_close(sorted_rows(total), (expected.indices, expected.features))
    x.indices[:, 0] = 0
    assert torch.equal(x.dense(), as_real(real, x).dense())


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("max_voxels", [9, 5000])
def test_voxel_generators(backend, real, ndim, max_voxels):
    import spconv.utils
    from cumm import tensorview

    bounds = [-3, -2.5, -2, -4][:ndim] + [3.1, 2, 2.25, 4][:ndim]
    arguments = [0.3, 0.7, 0.5, 2][:ndim], bounds, 5, max_voxels, 3
    points = torch.randn(2000, 5) * 2
    mine, theirs = ours.utils.PointToVoxel(*arguments), real.utils.PointToVoxel(*arguments)
    results = mine.generate_voxel_with_id(points)
    torch.testing.assert_close(results, theirs.generate_voxel_with_id(points), rtol=0, atol=0)
    for name in ("vsize", "grid_size", "grid_stride", "coors_range"):
        assert getattr(mine, name) == pytest.approx(getattr(theirs, name))
    torch.testing.assert_close(
        ours.utils.gather_features_by_pc_voxel_id(results[0], results[3], -1),
        real.utils.gather_features_by_pc_voxel_id(results[0], results[3], -1),
    )

    outputs = []
    for utils in (compat.spconv.utils, spconv.utils):
        generator = getattr(utils, f"Point2VoxelCPU{ndim}d")(*arguments)
        parts = generator.point_to_voxel(tensorview.from_numpy(points.numpy()))
        outputs.append((generator.grid_size, [part.numpy() for part in parts]))
    torch.testing.assert_close(*outputs, rtol=0, atol=0)


@pytest.mark.oracle
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_points_on_cell_edges_land_where_spconv_puts_them(backend, dtype):
    from spconv.pytorch.utils import PointToVoxel as Original

    from compat.spconv.pytorch.utils import PointToVoxel

    points = (torch.randint(0, 60, (500, 3)) * 0.05).to(dtype)
    settings = [0.05, 0.05, 0.1], [0, -1, -3, 4, 4, 3], 3, 1000, 2
    _, *expected = Original(*settings).generate_voxel_with_id(points)
    _, *actual = PointToVoxel(*settings).generate_voxel_with_id(points)
    torch.testing.assert_close(actual, expected)
