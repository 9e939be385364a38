"""`compat verify` on an accelerator that is wrong, idle or dying."""

import json
from contextlib import ExitStack

import pytest
import torch
from torch_npu import simulator

import compat
from compat._bench.models import MODELS
from compat.cli import main
from compat.cli._verify import _plan, _trials
from compat.dispatch import backends
from compat.dispatch._policy import self_checking

REFERENCE = backends()["reference"].kernels


@pytest.fixture(autouse=True)
def _small_models(monkeypatch):
    monkeypatch.setattr("compat._bench.models._inputs.SHRINK", 40)


@pytest.fixture
def verify(capsys):
    def run(words):
        status = main(["verify", "--json", *words.split()])
        report = json.loads(capsys.readouterr().out)
        assert report["ok"] == (status == 0)
        return report

    return run


def scaled(op, factor):
    return lambda *args: REFERENCE[op].run(*args) * factor


@pytest.mark.parametrize("model", MODELS)
def test_the_vendors_kernels_take_every_layer_of_a_model(model):
    tasks = [task for task in _plan.make(None, None, [model]).tasks if task.model]
    results = [result for task in tasks for result in _trials.run(task).results]
    assert [result for result in results if result.status in ("mismatch", "error")] == []
    served = {(result.sample, result.backend) for result in results if result.status == "passed"}
    # A 910 has no FP8, and plain torch is tried only where it would serve the call.
    layers = MODELS[model].layers
    assert served == {(name, "reference" if "FP8" in name else "ascend") for name in layers}


def test_by_default_a_fault_at_one_real_width_is_found(verify, add_backend):
    def norm(x, *others):
        return REFERENCE["rms_norm"].run(x, *others) * (1.001 if x.shape[1] == 4096 else 1)

    add_backend("acme", ["npu"]).kernel("rms_norm")(norm)
    assert verify("--backend acme --models none")["ok"]
    assert verify("--backend acme --models second,bevformer")["ok"]
    faults = [each for each in verify("--backend acme")["results"] if each["status"] != "passed"]
    assert [(each["model"], each["dtype"], each["status"]) for each in faults] == [
        ("llama", "float32", "mismatch")
    ]


@pytest.mark.parametrize(
    ("op", "uses_tf32", "error", "passes"),
    [
        ("rms_norm", None, 2e-5, True),
        ("rms_norm", None, 3e-4, False),
        ("rms_norm", lambda *_: True, 2e-3, True),
        ("rms_norm", lambda *_: True, 4e-3, False),
        ("deform_conv", lambda *_: False, 3e-4, False),
        ("deform_conv", None, 2e-3, True),  # As a plug-in for release 0.1.0 would have it.
    ],
)
def test_only_tf32_gets_the_wide_allowance(verify, add_backend, op, uses_tf32, error, passes):
    add_backend("acme", ["npu"]).kernel(op, uses_tf32=uses_tf32)(scaled(op, 1 + error))
    results = verify("--backend acme --models none")["results"]
    assert (
        all(each["status"] == "passed" for each in results if each["dtype"] == "float32") == passes
    )


@pytest.mark.parametrize(("allow_hf32", "mismatches"), [(True, 0), (False, 1)])
def test_shadows_allowance_follows_the_switch(monkeypatch, allow_hf32, mismatches):
    monkeypatch.setattr("torch.npu.conv.allow_hf32", allow_hf32)
    monkeypatch.setattr(simulator, "FAULT_FACTOR", 1.001)
    layer = compat.SubMConv3d(16, 16, 3, bias=False).npu().requires_grad_(False)
    sites = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]], dtype=torch.int32).npu()
    x = compat.SparseConvTensor(torch.randn(2, 16).npu(), sites, [4, 4, 4], 1)
    with (
        self_checking.override(False),
        simulator.fault("indice_subm_conv"),
        compat.shadow() as shadow,
    ):
        layer(x)
    assert [each.backend for each in shadow.mismatches] == ["ascend"] * mismatches


def test_a_named_backend_that_ran_nothing_fails(verify):
    report = verify("--backend ascend --backend cpu --op fp8_matmul --op rms_norm --models none")
    assert (report["ok"], report["idle_backends"]) == (True, [])
    assert [(each["op"], each["backend"]) for each in report["never_ran"]] == [
        ("fp8_matmul", "ascend")
    ]
    assert "950" in report["never_ran"][0]["reason"]
    report = verify("--backend ascend --backend cpu --op fp8_matmul --models none")
    assert (report["ok"], report["idle_backends"]) == (False, ["ascend"])


@pytest.mark.parametrize("raises", [False, True])
def test_results_outlive_the_device(verify, add_backend, raises):
    with ExitStack() as until_the_end:

        def fatal(x, *_):
            until_the_end.enter_context(simulator.dead_queue())
            if raises:
                raise RuntimeError("the vector core timed out")
            return x * 2

        acme = add_backend("acme", ["npu"])
        acme.kernel("layer_norm")(scaled("layer_norm", 1))
        acme.kernel("rms_norm")(fatal)
        acme.kernel("rotary")(scaled("rotary", 1))
        report = verify("--backend acme")
    *earlier, last = report["results"]
    assert {(each["op"], each["status"]) for each in earlier} == {("layer_norm", "passed")}
    assert (last["op"], last["status"]) == ("rms_norm", "error")
    assert ("timed out" in last["detail"]) == raises
    assert (report["ok"], report["finished"]) == (False, False)
    assert "no longer computes" in report["stopped"]
    assert [each["op"] for each in report["never_ran"]] == ["rotary"]
