"""compat's own work around the vendor's sparse and voxel calls stays off the AI CPU."""

import pytest
import torch
from torch_npu import simulator

import compat
import compat.spconv.pytorch as spconv
from compat._bench.lidar import backbones
from compat.dispatch._policy import self_checking
from compat.mmcv import ops
from compat.spconv.pytorch.utils import PointToVoxel

SIZE, BOUNDS = [0.5, 0.5, 0.1], [0, -4, -3, 8, 4, 1]


def watched(run):
    with compat.strict(), self_checking.override(False), simulator.watch() as seen:
        run()
    return seen


def cloud(rows=300):
    """Some points lie outside the grid."""
    return (torch.rand(rows, 4) * torch.tensor([9, 9, 5, 1]) - torch.tensor([0, 4, 3, 0])).npu()


def test_the_counts_of_a_known_program():
    rows, grid = torch.arange(3, device="npu"), torch.zeros(3, 3, 3, device="npu")

    def on_the_cores():
        rows.float().sort()
        rows.cumsum(0, dtype=torch.int32)
        (rows > 0).nonzero()
        grid[:, rows, rows] = grid[0].clone()

    def on_the_ai_cpu():
        rows.int().argsort()
        rows.int().cumsum(0)
        torch.searchsorted(rows, rows)
        rows.unique()
        rows.clone()[rows] = rows
        grid[rows, :, rows] = grid[0].clone()

    assert watched(on_the_cores).ai_cpu == {}
    assert watched(on_the_ai_cpu).ai_cpu.total() == 6


def test_timestamps_keep_their_float64_until_a_cast():
    seconds = torch.tensor([1.5e9, 1.5e9 + 0.5], dtype=torch.float64).npu()
    with simulator.watch() as seen:
        interval = (seconds[1] - seconds[0]).float()
    assert (interval.item(), seen.ai_cpu) == (0.5, {"sub": 1})
    with pytest.warns(UserWarning, match="casts to float32"):
        assert interval.double().dtype == torch.float32
    with pytest.raises(RuntimeError, match=r"mm has no torch\.float64"):
        seconds[None] @ seconds[:, None]


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("library", ["mmcv", "spconv"])
def test_a_training_step_of_a_voxel_backbone(library, repeats):
    network, points = backbones.build("VoxelBackBone8x", spconv).npu(), cloud()
    keys = {getattr(layer, "indice_key", None) for layer in network.modules()} - {None}
    optimizer = torch.optim.SGD(network.parameters(), 0.01)

    def voxelise():
        if library == "spconv":
            return PointToVoxel(SIZE, BOUNDS, 4, 200, 5, points.device)(points)
        return ops.Voxelization(SIZE, BOUNDS, 5, 200)(points)

    def step():
        voxels, cells, counts = voxelise()
        features, sites = voxels.sum(1) / counts[:, None], torch.nn.functional.pad(cells, (1, 0))
        if repeats:
            features, sites = torch.cat([features, features[:9]]), torch.cat([sites, sites[:9]])
        dense = network(spconv.SparseConvTensor(features, sites, [41, 16, 16], 1)).dense()
        dense.square().mean().backward()
        optimizer.step()

    seen = watched(step)
    assert seen.vendor_backward == {"indice_subm_conv": 8, "indice_conv": 4}
    assert seen.ai_cpu == {}
    # For the points inside the grid, and for the input's sites: their range, and their repeats.
    assert seen.waits == 3 <= len(keys)
    assert seen.uploads == 0


LAYERS = {
    "dense": spconv.ToDense,
    "max pool": lambda: spconv.SparseMaxPool3d(3, 2, 1),
    "average pool": lambda: spconv.SparseAvgPool3d(3, 2, 1),
    "global max pool": spconv.SparseGlobalMaxPool,
    "global average pool": spconv.SparseGlobalAvgPool,
    "down and up": lambda: spconv.SparseSequential(
        spconv.SparseConv3d(5, 8, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv3d(8, 5, 3, "down"),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_other_layers_on_repeated_sites(name):
    layer, sites = LAYERS[name]().npu(), torch.randint(3, (50, 4)).int().npu()
    x = spconv.SparseConvTensor(torch.randn(50, 5).npu().requires_grad_(), sites, [3, 4, 5], 3)

    def step():
        output = layer(x)
        getattr(output, "features", output).sum().backward()

    assert watched(step).ai_cpu == {}


@pytest.mark.parametrize("average", [False, True])
def test_dynamic_voxels(average):
    points = cloud().requires_grad_()

    def step():
        cells = ops.Voxelization(SIZE, BOUNDS, -1, -1)(points.detach())
        ops.DynamicScatter(SIZE, BOUNDS, average)(points, cells)[0].sum().backward()

    assert watched(step).ai_cpu == {}
