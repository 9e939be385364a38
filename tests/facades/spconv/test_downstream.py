"""What OpenPCDet, mmdet3d, Pointcept and TRELLIS rely on."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import compat.spconv
import compat.spconv.pytorch as spconv


def test_openpcdet_probes_the_package(monkeypatch):
    assert compat.spconv.__version__ == "2.3.8"
    assert float(compat.spconv.__version__[2:]) >= 2.2
    monkeypatch.setattr(compat.spconv.constants, "SPCONV_USE_DIRECT_TABLE", False)


def test_the_facade_needs_neither_spconv_nor_cumm():
    code = (
        "import sys, numpy, compat.spconv.utils as utils\n"
        "generator = utils.Point2VoxelCPU1d([1], [0, 4], 1, 5, 2)\n"
        "generator.point_to_voxel(numpy.ones((3, 1), 'float32'))\n"
        "print([name for name in ('spconv', 'cumm') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_openpcdet_permutes_old_weights(backend, tensor):
    net = spconv.SparseSequential(spconv.SubMConv1d(1, 2, 3, bias=False), nn.ReLU())
    base = spconv.conv.SparseConvolution
    (name,) = (name for name, child in net.named_children() if isinstance(child, base))
    old = torch.tensor([[[1.0, 2]], [[3, 4]], [[5, 6]]])
    net.load_state_dict({f"{name}.weight": old.permute(2, 0, 1)})
    output = net(tensor([[1], [10]], [[0, 0], [0, 1]], [2]))
    assert output.features.tolist() == [[53, 64], [31, 42]]


def test_pv_rcnn_gets_rows_grouped_by_sample(backend, cloud):
    samples = spconv.SparseConv3d(3, 4, 3, 2)(cloud(batch_size=4)).indices[:, 0].tolist()
    assert samples == sorted(samples)


def test_voxelnext_edits_indices_before_backward(backend, cloud):
    x = cloud(300)
    net = spconv.SparseSequential(
        spconv.SubMConv3d(3, 4, 3, indice_key="a"),
        spconv.SparseConv3d(4, 4, 3, 2, 1, indice_key="b"),
        spconv.SubMConv3d(4, 4, 3, indice_key="c"),
    )
    leaves = [x.features, *net.parameters()]
    expected = torch.autograd.grad(net(x).features.square().sum(), leaves)
    y = net(x)
    y.indices[:, 1:] *= 2
    x.indices[:, 1:] *= 4
    grads = torch.autograd.grad(y.features.square().sum(), leaves)
    torch.testing.assert_close(grads, expected, rtol=0, atol=0)


def test_voxelnext_changes_one_part_at_a_time(tensor):
    x = tensor([[1]], [[0, 0]], [3])
    x = x.replace_feature(torch.tensor([[1.0], [2]]))
    x.indices = torch.tensor([[0, 0], [0, 2]])
    assert x.dense().tolist() == [[[1, 0, 2]]]


def test_mmdet3d_patches_the_loader(backend, tensor, weighted, monkeypatch):
    def load(self, state, prefix, metadata, *rest):
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state, prefix, metadata, *rest)
        for name, value in self.state_dict(keep_vars=True).items():
            value.data.copy_(state[prefix + name] * 2)

    monkeypatch.setattr(spconv.SparseModule, "_version", 2, raising=False)
    monkeypatch.setattr(spconv.SparseModule, "_load_from_state_dict", load)
    layer = weighted(spconv.SparseConv1d(1, 1, 2, bias=False, record_voxel_count=True), 1).eval()
    x = tensor([[1]], [[0, 0]], [2])
    with torch.no_grad():
        assert layer(x).features.tolist() == [[1]]
        layer.load_state_dict({"weight": torch.full((1, 2, 1), 3.0)})
        assert layer(x).features.tolist() == [[6]]
    assert layer.state_dict()._metadata[""]["version"] == 2


def test_mmdet3d_blocks_have_two_bases(backend, cloud):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = spconv.SubMConv3d(3, 3, 3)

    class Block(Residual, spconv.SparseModule):
        def __init__(self):
            spconv.SparseModule.__init__(self)
            Residual.__init__(self)

        def forward(self, x):
            return self.conv(x) + x

    x, block = cloud(), Block()
    x.batch_size = x.indices[:, 0].max() + 1
    output = spconv.SparseSequential(block)(x)
    assert torch.equal(output.features, block.conv(x).features + x.features)


def test_pointcept_trains_under_autocast_with_repeated_sites(backend, cloud):
    net = spconv.SparseSequential(
        spconv.SubMConv3d(3, 8, 5, padding=1, bias=False, indice_key="stem"),
        spconv.SparseConv3d(8, 8, 2, 2, bias=False, indice_key="down"),
        spconv.Identity(),
        spconv.SparseInverseConv3d(8, 8, 2, indice_key="down", bias=False),
        spconv.SubMConv3d(8, 4, 1, padding=1),
    )
    assert [spconv.modules.is_spconv_module(m) for m in net] == [True, True, False, True, True]
    x, exact = cloud(200), copy.deepcopy(net).double()
    x.indices[:, 0] = 0
    assert len(x.indices.unique(dim=0)) < 200
    with torch.autocast("cpu", torch.bfloat16):
        output = net(x)
    expected = exact(x.replace_feature(x.features.double())).features
    output.features.sum().backward()
    expected.sum().backward()
    assert output.features.dtype == torch.bfloat16
    assert torch.equal(output.indices, x.indices)
    for ours, theirs in ((output.features, expected), (net[0].weight.grad, exact[0].weight.grad)):
        # Each of the four layers rounds its weights and its result.
        assert (ours - theirs).norm() < 4 * torch.finfo(torch.bfloat16).eps * theirs.norm()


def test_trellis_rebuilds_tensors(backend, cloud):
    x = cloud()
    shape = list(x.indices.max(0).values + 1)[1:]
    y = spconv.SparseConvTensor(x.features, x.indices, shape, 2, x.grid, x.voxel_num, x.indice_dict)
    assert {type(size) for size in y.spatial_shape} == {int}
    spare = ["benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo"]
    for name in [*spare, "int8_scale", "grid", "voxel_num"]:
        setattr(y, name, getattr(x, name))
    y._features = x.features[:, :, None]
    assert y.shadow_copy().features.shape == (60, 3, 1)
    layer = spconv.SubMConv3d(3, 4, 3, algo=spconv.ConvAlgo.MaskImplicitGemm, fp32_accum=True)
    assert torch.equal(layer(y.replace_feature(x.features)).features, layer(x).features)


@pytest.mark.parametrize("size", [np.int64(3), np.array([3, 3]), torch.Size([3, 3]), (3, 3)])
def test_sizes_become_lists_of_ints(size):
    assert repr(spconv.SparseConv2d(1, 1, size).kernel_size) == "[3, 3]"
