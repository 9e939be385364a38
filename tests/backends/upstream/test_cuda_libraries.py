"""Our calls into mmcv and Transformer Engine, over stand-ins with their extensions' signatures."""

import ast
import inspect
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from compat._base import aliases
from compat._ops import all_ops
from compat.backends import Library
from compat.backends.upstream._libraries import mmcv, transformer_engine
from compat.dispatch import backends
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking.parity import Case, mismatches

pytestmark = pytest.mark.only_backend("upstream")


def check_arguments(*tensors):
    assert all(tensor.is_contiguous() for tensor in tensors)
    assert len({tensor.dtype for tensor in tensors}) == 1


def gradients(function, inputs, incoming):
    leaves = [tensor.detach().double().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        grads = torch.autograd.grad(function(*leaves), leaves, incoming.double())
    return [grad.to(incoming.dtype) for grad in grads]


class MmcvExtension:
    attend = staticmethod(backends()["reference"].kernels["deformable_attention"].run)

    def ms_deform_attn_forward(
        self,
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
        im2col_step,
    ):
        tables = value_spatial_shapes, value_level_start_index
        check_arguments(value, sampling_locations, attention_weights)
        check_arguments(*tables, torch.tensor(0))
        assert len(value) % min(len(value), im2col_step) == 0
        return self.attend(value, *tables, sampling_locations, attention_weights)

    def ms_deform_attn_backward(
        self,
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
        grad_output,
        grad_value,
        grad_sampling_loc,
        grad_attn_weight,
        im2col_step,
    ):
        tables, sums = (
            (value_spatial_shapes, value_level_start_index),
            (grad_value, grad_sampling_loc, grad_attn_weight),
        )
        check_arguments(value, grad_output, *sums)
        inputs = value, sampling_locations, attention_weights
        grads = gradients(lambda v, *rest: self.attend(v, *tables, *rest), inputs, grad_output)
        for total, grad in zip(sums, grads, strict=True):
            total += grad


class EngineExtension:
    def __init__(self):
        plain = {
            ("gelu", "geglu"): lambda x: F.gelu(x, approximate="tanh"),
            ("qgelu", "qgeglu"): lambda x: x * torch.sigmoid(1.702 * x),
            ("silu", "swiglu"): F.silu,
            ("relu", "reglu"): F.relu,
            ("srelu", "sreglu"): lambda x: F.relu(x) ** 2,
            ("_sigmoid", "glu"): torch.sigmoid,
        }
        for (name, gated), f in plain.items():
            self.add(name, f)
            self.add(gated, lambda x, f=f: f(x.chunk(2, 1)[0]) * x.chunk(2, 1)[1])

    def add(self, name, f):
        setattr(self, name, lambda input, quantizer: f(input.double()).to(input.dtype))
        setattr(
            self, f"d{name}", lambda grad, fwd_input, quantizer: gradients(f, [fwd_input], grad)[0]
        )

    def layernorm_fwd(
        self, input, weight, bias, eps, ln_out, quantizer, otype, sm_margin, zero_centered_gamma
    ):
        check_arguments(input, weight, bias)
        assert (ln_out, quantizer, otype, zero_centered_gamma) == (
            None,
            None,
            str(input.dtype),
            False,
        )
        mean = input.float().mean(1, keepdim=True)
        rsigma = ((input - mean).square().mean(1, keepdim=True) + eps).rsqrt()
        return ((input - mean) * rsigma * weight + bias).to(input.dtype), mean, rsigma

    def layernorm_bwd(self, dz, x, mu, rsigma, gamma, sm_margin, zero_centered_gamma):
        dx, dgamma = self.rmsnorm_bwd(dz.float(), x - mu, rsigma, gamma.float(), 0, False)
        grads = dx - dx.mean(1, keepdim=True), dgamma, dz.float().sum(0)
        return [grad.to(x.dtype) for grad in grads]

    def rmsnorm_fwd(
        self, input, weight, eps, ln_out, quantizer, otype, sm_margin, zero_centered_gamma
    ):
        check_arguments(input, weight)
        assert (ln_out, quantizer, otype, zero_centered_gamma) == (
            None,
            None,
            str(input.dtype),
            False,
        )
        rsigma = (input.float().square().mean(1, keepdim=True) + eps).rsqrt()
        return (input * rsigma * weight).to(input.dtype), None, rsigma

    def rmsnorm_bwd(self, dz, x, rsigma, gamma, sm_margin, zero_centered_gamma):
        check_arguments(dz, x, gamma)
        unit, g = x * rsigma, dz.float() * gamma
        dx = (g - unit * (g * unit).mean(1, keepdim=True)) * rsigma
        return dx.to(x.dtype), (dz * unit).sum(0).to(x.dtype)


@pytest.mark.parametrize("name", ["deformable_attention", "rms_norm", "layer_norm", "activation"])
def test_values_and_gradients(backend, add_backend, monkeypatch, name):
    dtypes = {dtype: str(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32)}
    engine = {
        "pytorch.cpp_extensions": EngineExtension(),
        "pytorch.constants": SimpleNamespace(TE_DType=dtypes),
    }
    for library, modules in ((mmcv, {"_ext": MmcvExtension()}), (transformer_engine, engine)):
        monkeypatch.setitem(vars(library), "reason", None)
        monkeypatch.setattr(library, "_modules", modules)
    kernel, op = backends()["upstream"].kernels[name], all_ops()[name]
    add_backend("on_a_cpu").kernel(name)(kernel.run)
    for sample in op.samples.keys() - {"empty", "no_batch", "no_queries", "sigmoid"}:
        for dtype in dtypes:
            assert list(mismatches(Case(op, sample, "on_a_cpu", dtype))) == [], (sample, dtype)


@pytest.fixture
def engine_declines(backend, monkeypatch):
    """The reasons for an RMSNorm of these dtypes, apart from its being on a CPU."""
    monkeypatch.setitem(vars(transformer_engine), "reason", None)
    monkeypatch.setattr(transformer_engine, "_modules", {"": SimpleNamespace(__version__="2.5")})

    def reasons(of_x, of_gamma, of_result):
        tensors = torch.ones(2, 8, dtype=of_x), torch.ones(8, dtype=of_gamma)
        kernel, args = bound_kernel("rms_norm", "upstream"), (*tensors, 1e-5, of_result)
        found = *kernel.gives_way(*args), kernel.refusal(*args)
        return " ".join(reason for reason in found if reason != "it needs a GPU")

    return reasons


def test_the_engine_gives_way_on_mixed_dtypes(engine_declines):
    narrow, wide = torch.bfloat16, torch.float32
    assert engine_declines(narrow, narrow, narrow) == ""
    assert "mixed dtypes" in engine_declines(narrow, wide, narrow)
    assert "mixed dtypes" in engine_declines(wide, wide, narrow)


def test_the_engine_is_not_called_once_it_has_been_replaced(engine_declines, monkeypatch):
    monkeypatch.setitem(aliases._replacements, "transformer_engine", None)
    assert "compat.install()" in engine_declines(*[torch.float32] * 3)


@pytest.mark.oracle("mmcv")
def test_mmcvs_stand_in_has_the_parameters_of_its_bindings(backend):
    bindings = Path(find_spec("mmcv").origin).parent / "ops/csrc/pytorch/pybind.cpp"
    for name in ("ms_deform_attn_forward", "ms_deform_attn_backward"):
        binding = bindings.read_text().partition(f'm.def("{name}"')[2].partition(";")[0]
        theirs = [
            ast.literal_eval(part.partition(")")[0]) for part in binding.split("py::arg(")[1:]
        ]
        assert list(inspect.signature(getattr(MmcvExtension(), name)).parameters) == theirs


def test_a_broken_library_is_a_reason(backend, tmp_path, monkeypatch):
    (tmp_path / "for_another_torch.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "fails to import (ImportError: undefined symbol)" in Library("for_another_torch").reason


def test_an_mmcv_without_ops_is_not_imported(backend, tmp_path, monkeypatch):
    (tmp_path / "lite").mkdir()
    (tmp_path / "lite" / "__init__.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(mmcv)("lite", "_ext").reason == "this lite has no compiled ops"
