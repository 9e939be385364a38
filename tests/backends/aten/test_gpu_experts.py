"""Our calls of torch's grouped product, on its CPU kernel, which checks layouts as a GPU's does."""

import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import compat
import compat.transformer_engine.pytorch as te
from compat._base.torch_private import GROUPED_MM_IS_RECENT, grouped_mm
from compat._ops import all_ops
from compat.backends import Library
from compat.backends._shared.attention import flash
from compat.backends.aten.experts import matmul
from compat.dispatch import backends
from compat.dispatch._checking.parity import Case, mismatches

pytestmark = pytest.mark.skipif(not GROUPED_MM_IS_RECENT, reason="this is torch 2.9's op")
OPS = [all_ops()[name] for name in ("grouped_matmul", "grouped_weight_gradient")]


@pytest.fixture
def launches(add_backend, monkeypatch):
    """The calls of the single kernel. Like Blackwell's, it leaves an empty group unwritten."""
    seen = []

    def on_blackwell(left, right, ends):
        assert left.dtype == torch.bfloat16
        assert left.data_ptr() % 16 == right.data_ptr() % 16 == 0
        seen.append(ends)
        result = grouped_mm(left, right, ends)
        if result.dim() == 3:
            result[ends.diff(prepend=ends.new_zeros(1)) == 0] = math.nan
        return result

    monkeypatch.setattr(matmul, "grouped_mm", on_blackwell)
    monkeypatch.setattr(flash, "runs_on", lambda device: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (10, 0))
    gpu = add_backend("gpu")
    for op in OPS:  # As a library's, it gets a GPU's tolerance, since the bias is rounded apart.
        gpu.kernels[op.name] = replace(backends()["aten"].kernels[op.name], needs=Library("torch"))
    return seen


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("op", "sample"), [(op, name) for op in OPS for name in op.samples])
def test_parity(launches, op, sample, dtype):
    assert list(mismatches(Case(op, sample, "gpu", dtype))) == []
    assert len(launches) == (dtype == torch.bfloat16 and sample in ("plain", "backward"))


@pytest.mark.parametrize("capability", [(10, 0), (8, 0), (12, 0)])
def test_a_step_on_unaligned_rows_is_four_launches_where_torch_has_the_kernel(
    launches, monkeypatch, capability
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    layer = te.GroupedLinear(64, 8, 16, params_dtype=torch.bfloat16)
    x = torch.randn(97 * 8).bfloat16()[1:-7].view(96, 8).requires_grad_()

    def step(backend):
        with compat.use_backend(backend):
            y = layer(x, [3, 0] * 32)
            return y, *torch.autograd.grad(y.sum(), [x, *layer.parameters()])

    assert_close(step("gpu"), step("reference"))
    assert len(launches) == (4 if capability == (10, 0) else 0)
