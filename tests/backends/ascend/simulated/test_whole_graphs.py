"""A compiled or exported sparse network reaches the vendor's kernels, as often as eager code."""

import copy

import pytest
import torch
from torch import nn
from torch_npu import simulator

import compat
import compat.spconv.pytorch as spconv
from compat.mmcv import ops


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.voxelize = ops.Voxelization([0.5] * 3, [0, 0, 0, 4, 4, 4], 3, 100)
        self.layers = spconv.SparseSequential(
            spconv.SubMConv3d(4, 16, 3, indice_key="fine"),
            spconv.SparseConv3d(16, 16, 3, 2, 1, indice_key="down"),
            spconv.SparseInverseConv3d(16, 16, 3, indice_key="down"),
            spconv.SubMConv3d(16, 16, 3, indice_key="fine"),
        )

    def forward(self, points):
        voxels, sites, _ = self.voxelize(points)
        indices = nn.functional.pad(sites, (1, 0))
        return self.layers(spconv.SparseConvTensor(voxels.sum(1), indices, [8, 8, 8], 1)).dense()


def compiled(model, sample):
    return torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)


def exported(model, sample):
    shapes = [{0: torch.export.Dim("points")}]
    return torch.export.export(model, (sample,), dynamic_shapes=shapes, strict=False).module()


def step(model, points):
    with compat.trace() as trace, simulator.watch() as seen:
        output = model(points)
    grads = torch.autograd.grad(output.sin().sum(), list(model.parameters()))
    calls = [(call.op, call.backend) for call in trace.calls]
    return [each.cpu() for each in (output, *grads)], calls, seen


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("traced", [compiled, exported])
def test_a_whole_graph_makes_the_eager_calls(traced, monkeypatch):
    monkeypatch.setattr(torch.npu.conv, "allow_hf32", False)
    on_the_cpu, points = Network(), torch.rand(90, 4) * 4
    eager = copy.deepcopy(on_the_cpu).to("npu")
    program = traced(eager, torch.rand(20, 4).to("npu"))
    program(points.to("npu"))
    actual, calls, seen = step(program, points.to("npu"))
    _, eager_calls, eager_seen = step(eager, points.to("npu"))
    assert calls == eager_calls == [("voxelize", "ascend"), *[("sparse_conv", "ascend")] * 4]
    assert (seen.vendor, seen.ai_cpu) == (eager_seen.vendor, eager_seen.ai_cpu)
    torch.testing.assert_close(actual, step(on_the_cpu, points)[0], rtol=1e-3, atol=1e-3)


@pytest.mark.usefixtures("first_use")
@pytest.mark.filterwarnings("ignore")
def test_a_program_sets_aside_a_kernel_that_fails_its_check():
    on_the_cpu, points = Network(), torch.rand(90, 4) * 4
    program = exported(copy.deepcopy(on_the_cpu).to("npu"), points.to("npu"))
    with simulator.fault("indice_subm_conv"), torch.no_grad():
        actual = program(points.to("npu")).cpu()
    torch.testing.assert_close(actual, on_the_cpu(points), rtol=1e-3, atol=1e-3)
