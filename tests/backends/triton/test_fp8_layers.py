"""A linear layer under each FP8 recipe: its numbers, and how many kernels it launches."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import compat
import compat.transformer_engine.pytorch as te
from compat._ops.fp8 import UpdateQueue
from compat.backends.triton import _launch
from compat.backends.triton._probe import INTERPRETED

from ...ops.fp8.helpers import RECIPES

pytestmark = pytest.mark.only_backend("triton")


def step(layer, x, name, first=None):
    with te.autocast(recipe=RECIPES[name]):
        y = layer(x, is_first_microbatch=first)
    return y, *torch.autograd.grad(y, [x, layer.weight], x.new_tensor(3).expand_as(y) * x[:, :1])


@pytest.mark.parametrize("name", ["delayed", "current_e4m3_power_2", "tiles", "tiles_float_hybrid"])
def test_a_layer_follows_the_reference(backend, device, name):
    layer = te.Linear(150, 131, device=device)
    plain, x = copy.deepcopy(layer), torch.randn(140, 150, device=device, requires_grad=True)
    for _ in range(2 if name == "delayed" else 1):
        with compat.use_backend("reference"):
            expected = step(plain, x, name)
        for ours, theirs in zip(step(layer, x, name), expected, strict=True):
            assert (ours - theirs).norm() < (1e-6 if INTERPRETED else 1e-3) * theirs.norm()
    assert_close(layer.state_dict(), plain.state_dict())


def test_a_layer_takes_no_rows(backend, device):
    x = torch.ones(0, 16, device=device, requires_grad=True)
    for name in ("current", "tiles"):
        y, _, grad_weight = step(te.Linear(16, 16, device=device), x, name)
        assert (y.shape, grad_weight.any()) == ((0, 16), False)


class Launches(TorchDispatchMode):
    """Lists torch's ops that write values, those inside our own ops included."""

    def __init__(self):
        super().__init__()
        self.names, self.fast = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.name(), kwargs or {}
        if name.startswith("npu_compat::"):
            with self:
                key = torch._C.DispatchKey.CompositeExplicitAutograd
                return function._op_dk(key, *args, **kwargs)
        result = function(*args, **kwargs)
        if not (function.is_view or "empty" in name or "_unsafe_view" in name):
            self.names.append(name)
        if name == "aten::_scaled_mm":
            self.fast.append(args[7:] == (True,))
        return result


@pytest.mark.skipif(not INTERPRETED, reason="on a GPU, the profiler counts them")
@pytest.mark.parametrize(
    ("name", "first", "launches", "fast"),
    [
        ("delayed", None, 9, [True, False, False]),
        ("delayed", False, 7, [True, False, False]),
        ("current", None, 12, [True, False, False]),
        ("current", False, 9, [True, False, False]),
        ("tiles", None, 9, []),
        ("tiles", False, 7, []),
    ],
)
def test_the_launches_of_a_step(backend, monkeypatch, name, first, launches, fast):
    """The update of delayed scales is left out, since all layers share it."""

    class Counted:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *args, **options: counter.names.append(self.kernel)

    def run(first):
        with te.autocast(recipe=RECIPES[name]):
            y = layer(x, is_first_microbatch=first)
        torch.autograd.grad(y, [x, layer.weight], x)

    layer, counter = te.Linear(128, 128, bias=False, params_dtype=torch.bfloat16), Launches()
    x = torch.zeros(128, 128, dtype=torch.bfloat16, requires_grad=True)
    monkeypatch.setattr(_launch, "find_kernel", Counted)
    monkeypatch.setattr("compat.backends.triton._limits.INTERPRETED", False)
    run(True)
    monkeypatch.setattr(UpdateQueue, "update", UpdateQueue.clear)
    counter.names.clear()
    with counter:
        run(first)
    assert (len(counter.names), counter.fast) == (launches, fast), counter.names
