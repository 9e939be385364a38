"""`compat verify` on the CPU: real models' layers, idle kernels, and killed processes."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from compat._bench.models import MODELS
from compat.cli._verify import _plan, _trials
from compat.dispatch import backends
from compat.dispatch._op import _find_candidates

REFERENCE = backends()["reference"].kernels
# `layer_norm` comes first and passes. `rms_norm` waits until that is on file, and then is fatal.
FATAL_PLUGIN = """
import os, signal, time
from pathlib import Path
import torch
from compat.backends import Backend

backend = Backend("fatal", devices=["cpu"])

@backend.kernel("layer_norm")
def layer_norm(*args):
    from compat.dispatch import backends
    return backends()["reference"].kernels["layer_norm"].run(*args)

@backend.kernel("rms_norm")
def rms_norm(*args):
    while '"op": "layer_norm", "sample"' not in Path("report.json").read_text():
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("model", MODELS)
def test_our_cpp_is_right_on_every_layer_of_a_model(backend, monkeypatch, model):
    monkeypatch.setattr("compat._bench.models._inputs.SHRINK", 40)
    tasks = [task for task in _plan.make(None, ["cpu"], [model]).tasks if task.model]
    results = [result for task in tasks for result in _trials.run(task).results]
    assert [result for result in results if result.status != "passed"] == []
    assert {result.sample for result in results} == set(MODELS[model].layers)


def test_a_cpu_runs_no_model_unless_asked(cli):
    assert not any(task.model for task in _plan.make(["rms_norm"], None, None).tasks)
    status, _, error = cli("verify", "--models", "llama,gpt")
    assert (status, "unknown model 'gpt'; choose from bevformer," in error) == (1, True)


def test_kernels_that_never_ran_are_listed_with_their_reason(cli, add_backend):
    shy = add_backend("shy")
    shy.kernel("rms_norm", declines=lambda *_: ["it is shy"])(REFERENCE["rms_norm"].run)
    add_backend("absent", probe=lambda: "no driver").kernel("rms_norm")(REFERENCE["rms_norm"].run)
    status, out, _ = cli("verify", "--op", "rms_norm")
    assert (status, "Never ran on shy, cpu (it is shy): rms_norm" in out) == (0, True)
    for name in ("shy", "absent"):
        named = "--backend", name, "--backend", "reference"
        status, out, _ = cli("verify", "--op", "rms_norm", *named)
        assert (status, f"The backend {name} was named, but ran nothing." in out) == (1, True)
    assert "Never ran on absent (no driver): rms_norm" in out


def test_what_portable_hands_to_the_reference_is_not_counted_as_its_own(cli, monkeypatch):
    kernels = backends()["portable"].kernels
    declining = replace(kernels["nms"], declines=lambda *_: ["not today"])
    monkeypatch.setitem(kernels, "nms", declining)
    _find_candidates.cache_clear()
    status, out, _ = cli("verify", "--op", "nms", "--backend", "portable", "--json")
    _find_candidates.cache_clear()
    found = {(each["status"], each["detail"]) for each in json.loads(out)["results"]}
    assert (status, found) == (1, {("declined", "not today")})


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_outlive_a_process_that_is_killed(tmp_path, jobs):
    (tmp_path / "fatal_kernels.py").write_text(FATAL_PLUGIN)
    (metadata := tmp_path / "fatal_kernels-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: fatal-kernels\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[compat.backends]\nfatal = fatal_kernels:backend\n")
    words = f"-m compat verify --backend fatal --json --output report.json --jobs {jobs}".split()
    done = subprocess.run([sys.executable, *words], capture_output=True, cwd=tmp_path, timeout=300)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["ok"], report["finished"]) == (False, False)
    assert {(each["op"], each["status"]) for each in report["results"]} == {
        ("layer_norm", "passed")
    }
    if jobs == 1:
        assert done.returncode == -signal.SIGKILL
        assert report["next"] == "rms_norm (float16) on fatal, cpu"
    else:
        assert (done.returncode, "died" in report["stopped"]) == (1, True)
        assert json.loads(done.stdout)["results"] == report["results"]
