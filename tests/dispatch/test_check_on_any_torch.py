"""The self-check's use of torch's private names, where no simulated NPU is needed to reach it."""

from unittest.mock import patch

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import compat
from compat._ops import all_ops
from compat.dispatch import backends
from compat.dispatch._checking import samples, self_check

NORM = all_ops()["rms_norm"]


@pytest.fixture
def fault_of(add_backend):
    """Asks the check about a kernel that is wrong past 8 rows, as dispatch does off the CPU."""
    right = backends()["reference"].kernels["rms_norm"].run
    add_backend("vendor").kernel("rms_norm")(lambda x, *rest: right(x, *rest) * (1 + (len(x) > 8)))
    with patch.dict(self_check._records, clear=True), patch.dict(samples._faults):
        yield lambda x: NORM._fault("vendor", (x, torch.ones(4), 1e-5, torch.float32))


def test_checkpointing_repeats_the_answer_from_before_a_finding(fault_of):
    def block(x):
        answers.append(bool(fault_of(x)))
        return x.sin().repeat(2, 1)

    answers, y = [], torch.randn(5, 4, requires_grad=True)
    y = checkpoint(block, y, use_reentrant=False)
    with pytest.warns(compat.FallbackWarning):
        y = checkpoint(block, y, use_reentrant=False)
    y.sum().backward()
    assert answers == [False, True, True, False]
    assert fault_of(torch.randn(5, 4, requires_grad=True))


def test_compiled_code_asks_in_one_graph_and_follows_a_finding(fault_of):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x + len(fault_of(x)), fullgraph=True, backend="eager")
    assert not compiled(torch.zeros(3, 4)).any()
    with pytest.warns(compat.FallbackWarning):
        fault_of(torch.randn(9, 4))
    assert compiled(torch.zeros(3, 4)).all()
