"""spconv's tables, its hash table, its GPU voxel generators and spconv 1 give the CPU's results."""

import copy
from importlib.util import find_spec

import pytest
import torch

import compat.spconv as spconv_1
import compat.spconv.pytorch as spconv
from compat.cumm import tensorview
from compat.spconv.pytorch import functional
from compat.spconv.pytorch.spatial import RemoveDuplicate

pytestmark = pytest.mark.filterwarnings("ignore::compat.FallbackWarning")
# `make gpu` runs without it.
needs_numpy = pytest.mark.skipif(
    not find_spec("numpy"), reason="these calls take or give its arrays"
)


def assert_same_on_both(device, run, library, net):
    cells = torch.unravel_index(torch.randperm(2 * 8**3)[:200], (2, 8, 8, 8))
    features, indices = torch.randn(200, 2), torch.stack(cells, 1).int()

    def results_on(place):
        x = library.SparseConvTensor(features.to(place), indices.to(place), [8] * 3, 2)
        results = run(copy.deepcopy(net).to(place), x)
        assert {result.device.type for result in results} == {torch.device(place).type}
        return [result.cpu() for result in results]

    for found, expected in zip(results_on(device), results_on("cpu"), strict=True):
        # A vendor's convolution may multiply in TF32 or hf32. Tables must be exact.
        allowed = 3e-3 * float(expected.abs().max()) if expected.is_floating_point() else 0
        torch.testing.assert_close(found, expected, rtol=0, atol=allowed)


@needs_numpy
@pytest.mark.parametrize("kind", [spconv.SubMConv3d, spconv.SparseConv3d])
def test_tables_and_what_consumes_them(device, kind):
    def run(layer, x):
        stored = layer(x).indice_dict["a"]
        native, rows = (stored.indice_pairs, stored.indice_pair_num), len(stored.out_indices)
        both_ways = stored.pair_fwd, stored.pair_bwd
        return [
            *native,
            *both_ways,
            *stored.pair_mask_fwd_splits,
            *stored.mask_argsort_fwd_splits,
            spconv.ops.indice_conv(x.features, layer.weight, *native, rows, subm=layer.subm),
            functional.indice_maxpool_implicit_gemm(x.features, *both_ways, rows),
            functional.indice_avgpool_implicit_gemm(x.features, *both_ways, rows, True),
            *spconv.ops.global_pool_rearrange(x.indices, 2),
            RemoveDuplicate()(x).indices,
        ]

    assert_same_on_both(device, run, spconv, kind(2, 3, 3, indice_key="a"))


def test_the_layers_of_spconv_1(device):
    def run(net, x):
        output = net(x).dense()
        return [output, *torch.autograd.grad(output.square().mean(), net[1].weight)]

    net = spconv_1.SparseSequential(
        spconv_1.SubMConv3d(2, 4, (1, 3, 3), indice_key="a"),
        spconv_1.SubMConv3d(4, 4, 3, indice_key="a"),
        spconv_1.SparseConv3d(4, 4, 3, 2, 1, indice_key="b"),
        spconv_1.SubMConv3d(4, 4, 3, dilation=2),
        spconv_1.SparseInverseConv3d(4, 2, 3, "b"),
    )
    assert_same_on_both(device, run, spconv_1, net)


def test_a_hash_table(device):
    table = spconv.hash.HashTable(device, torch.int64, torch.int32, 8)
    table.insert(torch.tensor([2**40 + 1, -3, 2**40, -3], device=device))
    assert table.assign_arange_().tolist() == [3]
    keys = torch.tensor([2**40, 5], device=device)
    assert table.insert_exist_keys(keys, torch.full_like(keys, 7).int()).tolist() == [0, 1]
    assert [part.tolist() for part in table.query(keys)] == [[7, 0], [False, True]]


@needs_numpy
def test_a_gpu_voxel_generator(device):
    settings = [0.5] * 3, [-1] * 3 + [1] * 3, 4, 99, 3
    points = tensorview.from_numpy(torch.randn(300, 4).numpy())
    found = spconv_1.utils.Point2VoxelGPU3d(*settings).point_to_voxel_hash(points.cuda())
    expected = spconv_1.utils.Point2VoxelCPU3d(*settings).point_to_voxel(points)
    assert found[0]._array.device.type == device.type
    for part, wanted in zip(found, expected, strict=True):
        assert part.cpu().numpy().tolist() == wanted.numpy().tolist()
