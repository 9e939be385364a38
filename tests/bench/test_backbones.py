import pytest
import torch
import torch.nn.functional as F

import compat.spconv.pytorch as ours
from compat._bench.lidar import backbones
from compat._bench.lidar.voxels import load_scan
from compat._bench.workloads.sparse import make_step


def convolutions(network):
    return [layer for layer in network.modules() if isinstance(layer, ours.conv.SparseConvolution)]


@pytest.mark.parametrize(
    ("name", "layers", "parameters"),
    [("VoxelBackBone8x", 12, 711_872), ("VoxelResBackBone8x", 21, 2_694_880)],
)
def test_sizes_are_openpcdets(small_scan, name, layers, parameters):
    scan = load_scan(small_scan, None)
    network = backbones.calibrated(name, scan)
    assert len(convolutions(network)) == layers
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    output = network(scan.sparse_tensor(ours))
    assert (output.spatial_shape, output.features.shape[1]) == ([2, 200, 176], 128)
    assert 0.3 < output.features.std() < 3


@pytest.mark.parametrize(
    ("name", "stem"), [("VoxelBackBone8x", "stage1"), ("VoxelResBackBone8x", "input")]
)
def test_each_stage_builds_its_table_once(small_scan, name, stem):
    output = backbones.build(name, ours)(load_scan(small_scan, None).sparse_tensor(ours))
    assert set(output.indice_dict) == {stem, "stage1", "stage2", "stage3", "stage4"}


def test_work_is_that_of_a_dense_count(small_scan):
    scan = load_scan(small_scan, None)
    network = ours.SparseSequential(ours.SubMConv3d(4, 6, 3), ours.SparseConv3d(6, 5, 3, 2, 1))
    z, y, x = scan.indices[:, 1:].long().unbind(1)
    # Cropping by an even number of cells keeps the stride's phase.
    y, x = y - y.min() // 2 * 2 + 2, x - x.min() // 2 * 2 + 2
    grid = torch.zeros(1, 1, 41, int(y.max()) + 3, int(x.max()) + 3)
    grid[0, 0, z, y, x] = 1
    ones = torch.ones(1, 1, 3, 3, 3)
    first = 2 * 4 * 6 * int((F.conv3d(grid, ones, padding=1) * grid).sum())
    second = 2 * 6 * 5 * int(F.conv3d(grid, ones, stride=2, padding=1).sum())
    work = backbones.count_work(network, scan)
    assert (work.flop, work.training_flop) == (first + second, 2 * first + 3 * second)


@pytest.mark.oracle
@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", backbones.NAMES)
def test_spconv_is_timed_on_the_same_job_and_left_unpatched(small_scan, name, train):
    import spconv.pytorch as spconv

    torch.set_num_threads(1)  # On more, spconv's CPU kernels race.
    scan = load_scan(small_scan, None)
    weights = backbones.calibrated(name, scan).state_dict()
    original = spconv.ops.get_current_stream
    actual, expected = (make_step(lib, name, weights, scan, train)() for lib in (ours, spconv))
    assert spconv.ops.get_current_stream is original
    # The rows come in different orders.
    torch.testing.assert_close(actual.sort(0).values, expected.sort(0).values, atol=1e-3, rtol=0)
