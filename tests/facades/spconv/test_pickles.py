"""Whole objects that the real spconv pickled, loaded in a process that has only compat."""

import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.oracle

# Both processes run this on the same objects. `save` builds them, with the real library.
PROGRAM = """
import sys, torch
from torch import nn

saving = sys.argv[1] == "save"
if not saving:
    sys.modules["spconv"] = sys.modules["cumm"] = None
    import compat
    compat.install(["spconv"])
import spconv.pytorch as sp
from spconv.pytorch.utils import PointToVoxel

torch.manual_seed(0)
torch.set_num_threads(1)


def cloud(axes):
    extent = torch.Size([2, *[9, 8, 7, 6][:axes]])
    cells = torch.randperm(extent.numel())[: extent.numel() // 3]
    sites = torch.stack(torch.unravel_index(cells, extent), 1).int()
    features = torch.randn(len(sites), 2)
    return sp.SparseConvTensor(features, sites, extent[1:], 2, permanent_thrust_allocator=True)


def network(axes):
    def layer(kind, *arguments, **options):
        return getattr(sp, f"{kind}{axes}d")(*arguments, **options)

    return sp.SparseSequential(
        layer("SubMConv", 2, 3, 3, indice_key="fine"),
        sp.SparseBatchNorm(3),
        layer("SparseConv", 3, 4, 3, 2, 1, indice_key="down", record_voxel_count=True),
        layer("SubMConv", 4, 3, 1, bias=False),
        nn.Tanh(),
        layer("SparseInverseConv", 3, 3, 3, "down"),
        sp.ConcatTable().add(layer("SubMConv", 3, 3, 3, indice_key="fine")).add(sp.Identity()),
        sp.AddTable(),
        sp.ConcatTable().add(sp.SparseReLU()).add(sp.SparseIdentity()),
        sp.JoinTable(),
        layer("SparseMaxPool", 2, record_voxel_count=True),
        layer("SparseConvTranspose", 6, 2, 2, 2),
        sp.RemoveGrid(),
        sp.ToDense(),
    )


def without_a_cpu_path():
    from cumm import tensorview
    from spconv.pytorch.spatial import RemoveDuplicate

    relu = tensorview.gemm.Activation.ReLU
    layers = [getattr(sp, f"SparseAvgPool{axes}d")(2) for axes in (1, 2, 3)]
    layers += [sp.SparseGlobalAvgPool(), sp.SparseGlobalMaxPool(), RemoveDuplicate()]
    layers += [sp.conv.SparseConvolution(1, 2, 3, subm=True, act_type=relu)]
    layers += [sp.tables.AddTableMisaligned(), sp.modules.SparseSyncBatchNorm(2)]
    layers += [sp.modules.PrintTensorMeta(), sp.modules.PrintCurrentTime()]
    return layers


if saving:
    down = sp.SparseSequential(
        sp.SparseConv3d(2, 2, 3, 2, 1, indice_key="down"), sp.SubMConv3d(2, 2, 3, indice_key="low")
    )
    up = sp.SparseSequential(
        sp.SubMConv3d(2, 2, 3, indice_key="low"), sp.SparseInverseConv3d(2, 2, 3, "down")
    )
    runs = [(network(axes), cloud(axes)) for axes in range(1, 5)] + [(up, down(cloud(3)))]
    generator = PointToVoxel([0.1, 0.2, 0.7], [-1, -2, -0.7, 1.3, 2, 1.4], 4, 50, 2)
    torch.save((runs, generator, torch.randn(200, 4), without_a_cpu_path()), "objects.pt")

runs, generator, points, others = torch.load("objects.pt", weights_only=False)
results = {"voxels": generator.generate_voxel_with_id(points)}
for number, (net, x) in enumerate(runs):
    # This calls the hook that each convolution was pickled with.
    state = net.state_dict()
    net.load_state_dict({key: state[key] for key in state if not key.startswith("2.max_num")})
    y = net(x)
    results[number] = y if torch.is_tensor(y) else (y.indices, y.features), net.state_dict()
results["pairs"] = x.indice_dict["down"].indice_pairs
torch.save(results, sys.argv[1] + ".pt")

if not saving:
    assert type(net).__module__.startswith("compat.")
    y.features.sum().backward()
    assert net[0].weight.grad.any()
    *pools, mean, largest, distinct, fused, misaligned, norm, meta, clock = others
    for axes, pool in enumerate(pools, 1):
        x = cloud(axes)
        assert torch.equal(pool(x).features, type(pool)(2)(x).features)
    x = sp.SparseConvTensor(torch.tensor([[1.0, -2], [3, -6]]), torch.zeros(2, 2).int(), [2], 1)
    assert (mean(x).tolist(), largest(x).tolist()) == ([[2, -4]], [[3, -2]])
    assert distinct(x).features.tolist() == [[1, -2]]
    assert misaligned([x, x]).features.tolist() == [[8, -16]]
    assert clock(meta(x)) is x and norm.eval()(x).features.shape == (2, 2)
    plain = torch.nn.functional.linear(x.features, fused.weight[:, 1], fused.bias)
    torch.testing.assert_close(fused(x).features, plain.relu())
    assert plain.min() < 0
"""


def test_they_load_and_give_the_same_results(tmp_path):
    for step in ("save", "load"):
        command = [sys.executable, "-c", PROGRAM, step]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    ours, theirs = (torch.load(tmp_path / f"{step}.pt") for step in ("load", "save"))
    assert len(theirs) == 7
    torch.testing.assert_close(ours, theirs)
