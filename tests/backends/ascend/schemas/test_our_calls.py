"""Our kernels' calls, against the real torch_npu's schemas and Meta kernels."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import compat
from compat._ops import all_ops
from compat.backends.ascend._libraries import torch_npu as library
from compat.dispatch import Draw, backends
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking.compare import copied_to, tensors_among
from compat.dispatch._checking.parity import Case, run
from compat.dispatch._registry import PLAIN_TORCH

OPS, KERNELS = all_ops(), backends()["ascend"].kernels
LIMITS_OF_THE_CALLS = (
    "it needs no empty tensor",
    "it needs powers of two as the scales of tiles",
    "it has no float32 kernel",
)
CASES = [
    Case(op, sample, "ascend", dtype)
    for op in OPS.values()
    if op.name in KERNELS and KERNELS[op.name].needs is library
    if op.name != "roi_align"  # It reads its RoIs, and has no Meta kernel.
    if not op.name.startswith("attention")  # Meta tensors get only their fakes.
    for sample in op.samples
    for dtype in (torch.float16, torch.bfloat16, torch.float32)
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_names_keywords_shapes_and_dtypes(case, monkeypatch):
    monkeypatch.setattr("compat.backends.ascend.fp8._limits.product_of", lambda device: "A5")
    monkeypatch.setattr("compat.backends.ascend.experts._limits.product_of", lambda device: "A5")
    calls, kernel = [], KERNELS[case.op.name]
    monkeypatch.setattr(case.op, "_run", lambda _, __, args: calls.append(args) or reference(*args))
    reference = backends()["reference"].kernels[case.op.name].run
    with torch.no_grad():
        case.op.function(*case.op.samples[case.sample](Draw(case.dtype)))
        args = copied_to("meta", calls[0])
        reason = bound_kernel(case.op.name, "ascend").refusal(*args)
        # The release that goes with this project's torch has every call.
        assert torch.__version__ < "2.13" or reason in ("", *LIMITS_OF_THE_CALLS)
        if case.sample == "gated_gelu" and torch.__version__ < "2.8":
            reason = "this release's Meta kernel of npu_geglu forgets to halve the axis"
        if reason:
            pytest.skip(reason)
        assert layout(kernel.run(*args)) == layout(reference(*calls[0]))


def layout(result):
    tensors = tensors_among(result if isinstance(result, tuple) else [result])
    return [(tensor.shape, tensor.dtype) for tensor in tensors.values()]


class Called(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.ops.add(function)
        return function(*args, **(kwargs or {}))


def has_kernel(function, *keys):
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), key) for key in keys)


def stays_on_the_npu(function):
    """An op that torch_npu lacks would run on the host."""
    if function.is_view or has_kernel(function, "PrivateUse1"):
        return True
    if not has_kernel(function, "CPU"):  # It is made of other ops, on any device.
        return True
    if has_kernel(function, "CompositeExplicitAutograd", "CompositeImplicitAutograd"):
        return True
    # The default of a structured op only allocates, and calls its `out` form.
    family = getattr(torch.ops.aten, function.overloadpacket.__name__.rstrip("_"))
    forms = [getattr(family, name) for name in family.overloads() if "out" in name]
    return any(has_kernel(form, "PrivateUse1") for form in forms)


@pytest.mark.parametrize(
    ("plain", "name"),
    [(plain, name) for plain in PLAIN_TORCH for name in backends()[plain].kernels],
)
def test_torch_npu_has_every_op_that_plain_torch_uses(plain, name, monkeypatch):
    op = OPS[name]
    monkeypatch.setattr("compat.backends._shared.scatter.segments._WITHOUT_SCATTER_REDUCE", "cpu")
    with Called() as called, compat.use_backend(plain):
        for sample in op.samples:
            run(Case(op, sample, plain, torch.float32))
    assert sorted(str(function) for function in called.ops if not stays_on_the_npu(function)) == []
