"""These tests run on a GPU, or on the CPU with TRITON_INTERPRET=1."""

from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

import compat
from compat.backends.triton import _launch
from compat.backends.triton._probe import INTERPRETED

if find_spec("triton") is None:
    collect_ignore_glob = ["*.py"]


@pytest.fixture
def device(backend):
    return torch.device("cpu" if INTERPRETED else "cuda")


@pytest.fixture(autouse=True)
def _tiles_of_a_gpu(monkeypatch, unchecked):
    monkeypatch.setattr(_launch, "ROW_FACTOR", 1)


@pytest.fixture(autouse=True)
def _masks_as_triton_3_9_wants_them(monkeypatch):
    """Older interpreters also take the int32 that they make of a scalar's comparison."""
    if not INTERPRETED:
        return
    builder = import_module("triton.runtime.interpreter").InterpreterBuilder
    load = builder.create_masked_load

    def checked_load(self, pointers, mask, *others):
        assert mask.data.dtype == bool, "join a scalar to a mask with `_only_if`"
        return load(self, pointers, mask, *others)

    monkeypatch.setattr(builder, "create_masked_load", checked_load)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def _run(function, inputs, device, backend):
    leaves = [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]
    with compat.use_backend(backend), compat.trace() as trace:
        result = function(*leaves)
        outputs = result if isinstance(result, tuple) else (result,)
        carriers = [y for y in outputs if y.requires_grad]
        generator = torch.Generator().manual_seed(1)
        incoming = [torch.randn(y.shape, generator=generator).to(y) for y in carriers]
        learning = [x for x in leaves if x.requires_grad]
        grads = torch.autograd.grad(carriers, learning, incoming) if learning else ()
    return [tensor.detach().cpu() for tensor in (*outputs, *grads)], trace.calls


@pytest.fixture
def agrees(device):
    """Checks a function's values and gradients against the reference's. Returns the ops run."""

    def check(function, *inputs):
        actual, calls = _run(function, inputs, device, "triton")
        expected, _ = _run(function, inputs, "cpu", "reference")
        assert {call.backend for call in calls} == {"triton"}
        for got, wanted in zip(actual, expected, strict=True):
            floor = 0
            if wanted.is_floating_point() and wanted.numel():
                largest = float(wanted.nan_to_num(0, 0, 0).abs().max())
                floor = 32 * torch.finfo(torch.float32).eps * largest
            rounding = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
            torch.testing.assert_close(got, wanted, rtol=rounding, atol=floor, equal_nan=True)
        return {call.op for call in calls}

    return check
