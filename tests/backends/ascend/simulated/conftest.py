"""These tests need the stand-ins' folder on PYTHONPATH."""

import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest

import compat
from compat._ops import all_ops
from compat.dispatch import _op
from compat.dispatch._checking import samples, self_check
from compat.dispatch._checking.compare import (
    Tolerance,
    copied_to,
    differences,
    outputs_and_gradients,
)

sys.path.append(str(Path(__file__).parent))  # For the modules that the tests share.


def pytest_ignore_collect(config):
    return "torch_npu.simulator" not in sys.modules or None


@pytest.fixture
def first_use():
    """Forgets the self-check's verdicts and the warnings given, for one test."""
    with (
        patch.dict(self_check._records, clear=True),
        patch.dict(samples._faults, clear=True),
        patch.object(_op, "_warned", set()),
    ):
        yield


@pytest.fixture
def on_both(monkeypatch):
    """Compares `function` on the NPU and the CPU, gradients included, and gives the NPU's calls."""
    monkeypatch.setattr("torch.npu.conv.allow_hf32", False)

    def check(function, *args):
        expected = outputs_and_gradients(function, args)
        with compat.trace() as trace, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?!.*set aside)", compat.FallbackWarning)
            actual = outputs_and_gradients(function, copied_to("npu", args))
        exact = all(value.dtype.itemsize > 2 for value in expected.values())
        assert list(differences(actual, expected, Tolerance(200, for_vendor=not exact))) == []
        assert [t.dtype for t in actual.values()] == [t.dtype for t in expected.values()]
        return trace.calls

    return check


@pytest.fixture
def agrees(on_both):
    """Requires an op to give the CPU's results from the vendor's kernels."""

    def check(op, *args):
        assert {call.backend for call in on_both(all_ops()[op].function, *args)} == {"ascend"}

    return check
