"""Our call of torch's mixed-precision product, over a stand-in under its own op on a CPU."""

import pytest
import torch

from compat._ops import all_ops
from compat._ops.transformer.weight_gradient import add_weight_gradient
from compat.backends._shared.attention import flash
from compat.dispatch import backends
from compat.dispatch._checking.parity import Case, mismatches

pytestmark = pytest.mark.skipif(torch.__version__ < "2.8", reason="this is torch 2.8's op")
OP = all_ops()["weight_gradient"]


@pytest.fixture
def calls(add_backend, monkeypatch):
    """The memory of each call's addend and result."""
    seen = []

    def addmm(total, left, right, out_dtype, *, beta=1, alpha=1, out):
        assert (left.dtype, left.itemsize) == (right.dtype, 2)
        assert total.dtype == out.dtype == out_dtype == torch.float32
        seen.append((total.data_ptr(), out.data_ptr()))
        return out.copy_(torch.addmm(total, left.float(), right.float(), beta=beta, alpha=alpha))

    monkeypatch.setattr(flash, "runs_on", lambda device: True)
    add_backend("gpu").kernels[OP.name] = backends()["aten"].kernels[OP.name]
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("addmm.dtype_out", addmm, "CPU")
        yield seen


@pytest.mark.parametrize("sample", OP.samples)
def test_parity(calls, sample):
    assert list(mismatches(Case(OP, sample, "gpu", torch.bfloat16))) == []
    assert len(calls) == 1


def test_one_call_sums_straight_into_main_grad(calls):
    total, ones = torch.ones(2, 2), torch.ones(3, 2, dtype=torch.float16)
    add_weight_gradient(total, ones, ones)
    assert (total.unique().tolist(), calls) == ([4], [(total.data_ptr(),) * 2])
