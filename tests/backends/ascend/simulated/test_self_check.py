"""Vendor kernels that are wrong on purpose."""

import json
import os
import subprocess
import sys
import warnings
from contextlib import ExitStack, nullcontext
from itertools import product

import pytest
import torch
import torch_npu
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint
from torch_npu import simulator

import compat
import compat.transformer_engine.pytorch as te
from compat import rotary
from compat._ops import all_ops
from compat.dispatch import Draw
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking import check_thread, host, parts, samples, self_check
from compat.dispatch._checking.parity import Case, mismatches
from compat.dispatch._policy import self_checking
from compat.dispatch._registry import PLAIN_TORCH
from compat.transformer_engine.common.recipe import DelayedScaling, MXFP8BlockScaling

pytestmark = pytest.mark.usefixtures("first_use")
WITH_GRADIENTS = {
    "indice_subm_conv": ("sparse_conv", "submanifold"),
    "indice_conv": ("sparse_conv", "strided"),
    "indice_inverse_conv": ("sparse_conv", "inverse"),
    "multi_scale_deformable_attn": ("deformable_attention", "odd"),
    "deformable_aggregation": ("deformable_aggregation", "odd"),
    "geometric_kernel_attention": ("geometric_kernel_attention", "odd"),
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


def records():
    return [record for known in self_check._records.values() for record in known.values()]


def rows_of(rows, width):
    return torch.randn(rows, width).to("npu").requires_grad_()


def backends_of(layer, x):
    with compat.trace() as trace, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!.*set aside)", compat.FallbackWarning)
        layer(x)
    return [call.backend for call in trace.calls]


def served_rightly(x):
    """Holds an RMSNorm and its gradient to torch's on the CPU, and names the backend that ran."""
    with compat.trace() as trace:
        y = te.RMSNorm(x.shape[1], device="npu")(x)
    on_cpu, incoming = x.detach().cpu().requires_grad_(), torch.randn(x.shape)
    expected = torch.nn.functional.rms_norm(on_cpu, x.shape[1:], eps=1e-5)
    torch.testing.assert_close(y.cpu(), expected)
    (gradient,) = torch.autograd.grad(y, x, incoming.to("npu"))
    torch.testing.assert_close(gradient.cpu(), *torch.autograd.grad(expected, on_cpu, incoming))
    return trace.calls[0].backend


@pytest.fixture
def wrong_norm(monkeypatch):
    """Makes the vendor's RMSNorm 5% wrong, in one direction, on the inputs that `when` picks."""
    right = torch_npu.npu_rms_norm

    def spoil(when, direction="forward"):
        def norm(x, *others):
            y, *rest = right(x, *others)
            if when(x):
                y = y + 0.05 * (y.detach() if direction == "forward" else y - y.detach())
            return y, *rest

        monkeypatch.setattr(torch_npu, "npu_rms_norm", norm)

    return spoil


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(("name", "direction"), FAULTS + [(name, "forward") for name in WITHOUT])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_wrong_kernel_is_set_aside(name, direction, dtype):
    op_name, sample = (WITH_GRADIENTS | WITHOUT)[name]
    op, chip = all_ops()[op_name], "Ascend950PR_9599" if name in WITHOUT else "Ascend910B1"
    with simulator.chip(chip), simulator.fault(name, direction):
        with self_checking.override(False):
            assert list(mismatches(Case(op, sample, "ascend", torch.float32, "npu")))
        args = op.samples[sample](Draw(dtype, "npu"))
        with pytest.warns(compat.FallbackWarning) as caught, compat.trace() as trace:
            op.function(*args)
    (call,) = [call for call in trace.calls if call.op == op_name]
    assert call.backend in PLAIN_TORCH
    assert "self-check" in call.declined["ascend"]
    assert ("gradient" in call.declined["ascend"]) == (direction == "backward")
    assert sum("set aside" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("direction", [None, "forward", "backward"])
@pytest.mark.parametrize("setting", ["inference", "autocast", "compile", "strict", "vmap"])
def test_the_first_call_may_come_in_any_setting(setting, direction):
    layer, x = te.ops.SwiGLU(), torch.randn(3, 8, requires_grad=True)
    run = torch.compile(layer, fullgraph=True, backend="eager") if setting == "compile" else layer
    is_wrong = direction == "forward" or (direction == "backward" and setting != "inference")
    if setting == "vmap":
        run = torch.vmap(layer)
    contexts = {"inference": torch.inference_mode(), "autocast": torch.autocast("npu")}
    context = compat.strict(not is_wrong) if setting == "strict" else contexts.get(setting)
    fault = simulator.fault("npu_swiglu", direction) if direction else nullcontext()
    states = torch.get_rng_state(), torch.npu.get_rng_state()
    torch.compiler.reset()
    with fault, context or nullcontext(), compat.trace() as trace, warnings.catch_warnings():
        warnings.simplefilter("ignore", compat.FallbackWarning)
        y = run(x.to("npu"))
    torch.testing.assert_close(y.cpu(), layer(x).to(y.dtype))
    assert [call.backend for call in trace.calls] == ["reference" if is_wrong else "ascend"]
    torch.testing.assert_close((torch.get_rng_state(), torch.npu.get_rng_state()), states)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9599"])
def test_good_kernels_pass_on_every_sample(chip):
    with simulator.chip(chip), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=compat.FallbackWarning)
        warnings.filterwarnings("error", ".*set aside")
        for op in all_ops().values():
            if op.name in compat.dispatch.backends()["ascend"].kernels:
                for make, dtype in product(op.samples.values(), op.dtypes[:3]):
                    op.function(*make(Draw(dtype, "npu")))
    assert sum(record.checks for record in records()) > 100


def test_compiled_code_has_samples_for_every_call_that_the_vendor_takes():
    for name in compat.dispatch.backends()["ascend"].kernels:
        op, kernel = all_ops()[name], bound_kernel(name, "ascend")
        for make in op.samples.values():
            with self_checking.override(False), warnings.catch_warnings(), compat.trace() as trace:
                warnings.simplefilter("ignore", compat.FallbackWarning)
                op.function(*make(Draw(op.dtypes[0], "npu")))
            if any((call.op, call.backend) == (name, "ascend") for call in trace.calls):
                assert has_trials(op, kernel, make), name


def has_trials(op, kernel, make):
    def find():
        op.function(*make(Draw(op.dtypes[0], "npu")))
        kind = samples.kind_of(op, check_thread.first_calls()[op.name])
        return next(samples.trials(op, kernel, kind), None) is not None

    return check_thread.run(find, torch.device("npu"))


def test_compiled_code_follows_a_later_finding(wrong_norm):
    wrong_norm(lambda x: len(x) > 100)
    norm = te.RMSNorm(8, device="npu")
    torch.compiler.reset()
    compiled = torch.compile(norm, fullgraph=True, backend="eager")
    assert backends_of(compiled, rows_of(3, 8)) == ["ascend"]
    with pytest.warns(compat.FallbackWarning):
        norm(rows_of(200, 8))
    assert backends_of(compiled, rows_of(3, 8)) == ["reference"]


def test_a_kernel_that_is_wrong_at_one_width_is_set_aside_for_that_width(wrong_norm):
    wrong_norm(lambda x: x.shape[1] == 24)
    with pytest.warns(compat.FallbackWarning, match=r"x=float32\[rows 24\]"):
        served = [served_rightly(rows_of(5, width)) for width in (16, 24, 32, 24, 16)]
    assert served == ["ascend", "reference", "ascend", "reference", "ascend"]


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_kernel_that_is_wrong_at_twice_the_rows_is_caught_there(wrong_norm, direction):
    wrong_norm(lambda x: len(x) >= 80, direction)
    with pytest.warns(compat.FallbackWarning):
        served = [served_rightly(rows_of(rows, 8)) for rows in (40, 30, 40, 80, 80, 40)]
    assert served == ["ascend"] * 3 + ["reference"] * 3


def test_a_kernel_that_goes_wrong_later_is_caught_at_ever_longer_intervals(wrong_norm):
    is_wrong, norm, x = False, te.RMSNorm(8, device="npu"), rows_of(2, 8)
    wrong_norm(lambda x: is_wrong)
    served = backends_of(norm, x)
    is_wrong = True
    with pytest.warns(compat.FallbackWarning):
        served += [backends_of(norm, x)[0] for _ in range(70)]
    assert served.index("reference") == 64


def test_a_fault_in_backward_leaves_inference_on_the_kernel(monkeypatch):
    """A 310P has no backward kernels."""

    def forward_only(x, *others):
        # An error inside backward would abort the simulated device.
        return 1 / 0 if x.requires_grad and torch.is_grad_enabled() else right(x, *others)

    right, norm = torch_npu.npu_rms_norm, te.RMSNorm(8, device="npu")
    monkeypatch.setattr(torch_npu, "npu_rms_norm", forward_only)
    with pytest.warns(compat.FallbackWarning) as caught:
        assert served_rightly(rows_of(3, 8)) == "reference"
    assert "ZeroDivisionError" in str(caught[0].message)
    with torch.no_grad():
        assert backends_of(norm, rows_of(3, 8)) == ["ascend"]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("blocks", [1, 2])
def test_a_finding_in_mid_step_does_not_upset_checkpointing(wrong_norm, reentrant, blocks):
    def step(device):
        def widened(x):
            return norm(x).repeat(2, 1).sin()

        norm, x = te.RMSNorm(8, device=device), start.detach().to(device).requires_grad_()
        y, block = x, widened if blocks == 2 else lambda x: widened(widened(x))
        for _ in range(blocks):
            y = checkpoint(block, y, use_reentrant=reentrant)
        y.square().sum().backward()
        return x.grad.cpu(), norm.weight.grad.cpu()

    wrong_norm(lambda x: len(x) >= 10)
    start = torch.randn(5, 8)
    with pytest.warns(compat.FallbackWarning):
        steps = [step("npu"), step("npu")]
    torch.testing.assert_close(steps, [step("cpu")] * 2, rtol=1e-4, atol=1e-4)


def test_a_check_leaves_gradients_and_hooks_alone():
    norm, x, seen = te.RMSNorm(8, device="npu"), rows_of(3, 8), []
    for tensor in (x, norm.weight):
        tensor.register_hook(seen.append)
    with saved_tensors_hooks(lambda tensor: seen.append("saved") or tensor, lambda tensor: tensor):
        norm(x)
        first = len(seen)
        norm(x)
    assert [record.checks for record in records()] == [1]
    assert seen == ["saved"] * 2 * first
    assert (x.grad, norm.weight.grad) == (None, None)


def test_a_check_leaves_fp8_history_alone():
    def history(checks):
        torch.manual_seed(0)
        layer = te.Linear(16, 16).to("npu")
        with self_checking.override(checks), te.autocast(recipe=DelayedScaling()):
            layer(rows_of(16, 16)).sum().backward()
        return layer.state_dict()["_extra_state"].tolist()

    with simulator.chip("Ascend950PR_9599"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!.*set aside)", compat.FallbackWarning)
        assert history(True) == history(False)
    assert sum(record.checks for record in records()) >= 4


def test_between_checks_a_call_costs_the_device_nothing_more():
    def counts(checks):
        with self_checking.override(checks), simulator.watch() as seen:
            norm(x)
        return vars(seen)

    norm, x = te.RMSNorm(8, device="npu"), rows_of(3, 8)
    assert counts(True)["waits"] > 0
    assert counts(True) == counts(False)


def test_checks_wait_while_a_graph_is_captured(monkeypatch):
    norm, x = te.RMSNorm(8, device="npu"), rows_of(3, 8)
    with monkeypatch.context() as patch, simulator.watch() as seen:
        patch.setattr(torch.npu, "is_current_stream_capturing", lambda: True)
        norm(x)
    assert seen.waits == 0
    norm(x)
    assert [record.checks for record in records()] == [1]


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_call_over_the_budget_is_checked_in_part_and_at_its_end(monkeypatch, direction):
    def drops_the_tail(x, *others):
        if direction == "backward":
            x = torch.cat([x[:-3], x[-3:].detach()])
        y, *rest = right(x, *others)
        return (torch.cat([y[:-3], 0 * y[-3:]]) if direction == "forward" else y), *rest

    def counted(op, *args):
        on_the_host.append(args[0].numel())
        return trusted(op, *args)

    right, trusted, on_the_host = torch_npu.npu_rms_norm, host.run_trusted, []
    monkeypatch.setattr(torch_npu, "npu_rms_norm", drops_the_tail)
    monkeypatch.setattr(host, "run_trusted", counted)
    monkeypatch.setattr(parts, "VALUES", 1000)
    with pytest.warns(compat.FallbackWarning):
        assert served_rightly(rows_of(3001, 8)) == "reference"
    assert 0 < max(on_the_host) <= 500


def test_a_call_that_cannot_be_cut_is_checked_on_samples(monkeypatch):
    monkeypatch.setattr(parts, "VALUES", 2)
    with simulator.fault("npu_rms_norm"), pytest.warns(compat.FallbackWarning) as caught:
        assert served_rightly(rows_of(3, 64)) == "reference"
    assert "on samples" in str(caught[0].message)


def test_a_kind_that_no_check_decides_is_checked_on_samples(monkeypatch, wrong_norm, caplog):
    def fails(*args):
        raise RuntimeError("a fault of ours")

    wrong_norm(lambda x: True)
    monkeypatch.setattr(host, "run_trusted", fails)
    norm, x = te.RMSNorm(8, device="npu"), rows_of(3, 8)
    with pytest.warns(compat.FallbackWarning, match="on samples"), caplog.at_level("INFO"):
        served = [backends_of(norm, x)[0] for _ in range(7)]
    assert served == ["ascend"] * 5 + ["reference"] * 2
    assert "a fault of ours" in caplog.text


@pytest.mark.parametrize(
    "recipe", [DelayedScaling(), MXFP8BlockScaling()], ids=["tensor", "blocks"]
)
def test_an_fp8_layers_kinds_follow_its_features_and_not_its_tokens(monkeypatch, recipe):
    def wrong(a, *others, **options):
        y = right(a, *others, **options)
        return 1.05 * y if a.shape == (96, 32) else y

    def step(tokens, features):
        with compat.trace() as trace:
            with te.autocast(recipe=recipe):
                y = te.Linear(features, 64).to("npu")(rows_of(tokens, features))
            y.backward(torch.randn(y.shape).to("npu"))
        return [call.backend == "ascend" for call in trace.calls if call.op == "fp8_matmul"]

    right = torch_npu.npu_quant_matmul
    monkeypatch.setattr(torch_npu, "npu_quant_matmul", wrong)
    with simulator.chip("Ascend950PR_9599"), warnings.catch_warnings():
        warnings.simplefilter("ignore", compat.FallbackWarning)
        assert step(160, 128) == [True] * 3
        kinds = len(records())
        assert step(96, 128) == [True] * 3
        assert len(records()) == kinds
        assert step(96, 32) == [False, True, True]


@pytest.mark.parametrize("raises", [True, False])
def test_a_device_that_has_died_is_an_error(monkeypatch, raises):
    def dies(*args):
        result = right(*args)
        deaths.enter_context(simulator.dead_queue())
        if raises:
            raise RuntimeError("aicore exception")
        return result

    right, norm, x = torch_npu.npu_rms_norm, te.RMSNorm(8, device="npu"), rows_of(3, 8)
    monkeypatch.setattr(torch_npu, "npu_rms_norm", dies)
    cause = "RuntimeError: aicore exception" if raises else "no longer computes"
    with ExitStack() as deaths, pytest.raises(compat.BackendError, match=cause):
        norm(x)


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


def test_a_kernel_that_raises_is_set_aside(monkeypatch):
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
