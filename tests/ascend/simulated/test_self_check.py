"""Vendor kernels that are wrong on purpose."""

import json
import os
import subprocess
import sys
import warnings
from contextlib import nullcontext

import pytest
import torch
from torch_npu import simulator

import compat
import compat.transformer_engine.pytorch as te
from compat import rotary
from compat._ops import all_ops
from compat._parity import Case, mismatches
from compat.dispatch import Draw, _self_check
from compat.dispatch._policy import self_checking
from compat.dispatch._registry import PLAIN_TORCH

pytestmark = pytest.mark.usefixtures("first_use")
WITH_GRADIENTS = {
    "indice_subm_conv": ("sparse_conv", "submanifold"),
    "indice_conv": ("sparse_conv", "strided"),
    "indice_inverse_conv": ("sparse_conv", "inverse"),
    "multi_scale_deformable_attn": ("deformable_attention", "odd"),
    "npu_rotary_mul": ("rotary", "interleaved"),
    "npu_rms_norm": ("rms_norm", "plain"),
    "npu_gelu": ("activation", "gelu"),
    "npu_geglu": ("activation", "gated_gelu"),
    "npu_fast_gelu": ("activation", "gated_qgelu"),
    "npu_swiglu": ("activation", "gated_silu"),
}
WITHOUT = {
    "npu_quantize": ("fp8_quantize", "e5m2"),
    "npu_dynamic_mx_quant": ("mxfp8_quantize", "down_transposed"),
    "npu_quant_matmul": ("fp8_matmul", "blocks"),
}
FAULTS = [(name, way) for name in WITH_GRADIENTS for way in ("forward", "backward")]


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(("name", "direction"), FAULTS + [(name, "forward") for name in WITHOUT])
def test_a_wrong_kernel_is_set_aside_and_the_answer_is_right(on_both, name, direction):
    op_name, sample = (WITH_GRADIENTS | WITHOUT)[name]
    op, chip = all_ops()[op_name], "Ascend950PR_9599" if name in WITHOUT else "Ascend910B1"
    with simulator.chip(chip), simulator.fault(name, direction):
        with self_checking.override(False):
            assert list(mismatches(Case(op, sample, "ascend", torch.float32, "npu")))
        args = op.samples[sample](Draw(torch.bfloat16, "npu"))
        with pytest.warns(compat.FallbackWarning) as caught, compat.trace() as trace:
            op.function(*args)
    (call,) = [call for call in trace.calls if call.op == op_name]
    assert call.backend in PLAIN_TORCH
    assert "self-check" in call.declined["ascend"]
    assert ("gradient" in call.declined["ascend"]) == (direction == "backward")
    assert sum("set aside" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("direction", [None, "backward"])
@pytest.mark.parametrize("setting", ["inference", "autocast", "compile", "strict"])
def test_the_first_call_may_come_in_any_setting(setting, direction):
    layer, x = te.ops.SwiGLU(), torch.randn(3, 8)
    run = torch.compile(layer, fullgraph=True, backend="eager") if setting == "compile" else layer
    contexts = {"inference": torch.inference_mode(), "autocast": torch.autocast("npu")}
    context = compat.strict(direction is None) if setting == "strict" else contexts.get(setting)
    fault = simulator.fault("npu_swiglu", direction) if direction else nullcontext()
    states = torch.get_rng_state(), torch.npu.get_rng_state()
    torch.compiler.reset()
    with fault, context or nullcontext(), compat.trace() as trace, warnings.catch_warnings():
        warnings.simplefilter("ignore", compat.FallbackWarning)
        y = run(x.to("npu"))
    torch.testing.assert_close(y.cpu(), layer(x).to(y.dtype))
    assert [call.backend for call in trace.calls] == ["reference" if direction else "ascend"]
    torch.testing.assert_close((torch.get_rng_state(), torch.npu.get_rng_state()), states)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9599"])
def test_every_kind_of_call_is_checked_and_good_kernels_pass(chip, monkeypatch):
    trials, tried = _self_check.trials, {}

    def counted(op, kernel, device, dtype, variant):
        tried[op.name, variant] = 0
        for trial in trials(op, kernel, device, dtype, variant):
            tried[op.name, variant] += 1
            yield trial

    monkeypatch.setattr(_self_check, "trials", counted)
    with simulator.chip(chip), warnings.catch_warnings():
        warnings.simplefilter("ignore", compat.FallbackWarning)
        for op in all_ops().values():
            for make in op.samples.values():
                op.function(*make(Draw(op.dtypes[0], "npu")))
    assert len(tried) > 20
    assert (min(tried.values()), set(_self_check._faults.values())) == (1, {""})


def test_a_kernel_that_is_wrong_only_on_a_reused_table_is_set_aside(monkeypatch):
    from mx_driving.ops import sparse_functional

    def wrong(features, indices, weight, table, *others):
        return right(features, indices, weight * (1 if table is None else 2), table, *others)

    right, op = sparse_functional.indice_subm_conv, all_ops()["sparse_conv"]
    monkeypatch.setattr(sparse_functional, "indice_subm_conv", wrong)
    with pytest.warns(compat.FallbackWarning), compat.trace() as trace:
        op.function(*op.samples["submanifold"](Draw(torch.float32, "npu")))
    assert "self-check" in trace.calls[0].declined["ascend"]


def test_norm_and_rotary_compile_whole_under_mx_drivings_patches():
    def block(x, table):
        return rotary.npu_rotary_mul(norm(x), table, table, "interleave")

    compat.SubMConv1d(1, 1, 3)
    norm, args = te.RMSNorm(4), [torch.randn(1, 3, heads, 4).to("npu") for heads in (2, 1)]
    with torch.autocast("npu"):
        compiled = torch.compile(block, fullgraph=True, backend="eager")(*args)
        assert torch.equal(compiled, block(*args))


def test_only_the_wrong_kind_of_call_is_set_aside():
    with (
        simulator.fault("npu_swiglu"),
        pytest.warns(compat.FallbackWarning),
        compat.trace() as trace,
    ):
        te.ops.Sequential(te.ops.SwiGLU(), te.ops.GEGLU())(torch.ones(4, device="npu"))
    assert [call.backend for call in trace.calls] == ["reference", "ascend"]


def test_a_kernel_that_raises_on_the_sample_is_set_aside(monkeypatch):
    monkeypatch.setattr("torch_npu.npu_rms_norm", lambda *args: 1 / 0)
    with pytest.warns(compat.FallbackWarning) as caught:
        assert te.RMSNorm(1, eps=0)(torch.tensor([-3.0]).to("npu")).item() == -1
    assert "ZeroDivisionError" in str(caught[0].message)


def test_it_has_an_off_switch():
    code = "import torch, compat.transformer_engine.pytorch as te; "
    code += "print(te.RMSNorm(1, eps=0)(torch.ones(1, device='npu')).item())"
    done = python("-c", code, COMPAT_SELF_CHECK="0", SIMULATED_NPU_FAULTS="npu_rms_norm:forward")
    assert float(done.stdout) == pytest.approx(simulator.FAULT_FACTOR)


def test_verify_finds_a_wrong_kernel_and_reports_the_machine():
    arguments = [
        "-m",
        "compat",
        "verify",
        "--json",
        "--op",
        "rms_norm",
        "--op",
        "layer_norm",
        "--backend",
        "ascend",
    ]
    done = python(*arguments, SIMULATED_NPU_FAULTS="npu_rms_norm:backward")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["format_version"]) == (1, False, 1)
    assert {r["op"] for r in report["results"] if r["status"] == "mismatch"} == {"rms_norm"}
    assert report["machine"]["chip"] == "Ascend910B1"
    assert report["libraries"]["torch_npu"]["version"].startswith("2.13")


def test_mx_driving_loads_when_a_layer_needs_it_and_may_be_broken(tmp_path):
    code = """
import sys, torch, compat, compat.transformer_engine.pytorch as te
te.RMSNorm(2)(torch.ones(2, device="npu"))
print("mx_driving" in sys.modules)
layer = compat.SubMConv1d(1, 1, 3).to("npu")
print("mx_driving" in sys.modules)
sites = torch.zeros(1, 2, dtype=torch.int32, device="npu")
with compat.trace() as trace:
    layer(compat.SparseConvTensor(torch.ones(1, 1, device="npu"), sites, [3], 1))
print(trace.calls[0].backend, *trace.calls[0].declined.values())
"""
    working = python("-c", code)
    assert working.stdout.split() == ["False", "True", "ascend"]
    assert "compat has imported mx_driving" in working.stderr
    (tmp_path / "mx_driving.py").write_text("raise OSError('no libcust_opapi.so')")
    broken = python("-c", code, PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}")
    assert "portable mx_driving fails to import (OSError: no libcust" in broken.stdout
