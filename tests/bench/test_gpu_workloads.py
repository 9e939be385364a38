"""What `make gpu` runs, at tiny sizes on the CPU."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from torch.utils._pytree import tree_leaves

import compat
from compat._bench import workloads
from compat._bench.cases import Options
from compat._ops import all_ops
from compat.dispatch import backends

ROOT = Path(__file__).parents[2]
TINY = Path(__file__).with_name("tiny_gpu_workloads.py")
needs_fp8_products = pytest.mark.skipif(
    not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm", "CPU"),
    reason="this torch multiplies FP8 only on a GPU",
)


def with_requirements(name):
    distribution = metadata.distribution(name)
    yield distribution
    for line in distribution.requires or ():
        needed = Requirement(line)
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            yield from with_requirements(needed.name)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Runs a Python that has torch, Triton, pytest, and compat without its C++."""
    site = tmp_path_factory.mktemp("site")
    for name in ("torch", "pytest", *["triton"] * bool(find_spec("triton"))):
        for distribution in with_requirements(name):
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not os.path.lexists(site / top):
                    (site / top).symlink_to(distribution.locate_file(top))
    sources = Path(compat.__file__).parent
    shutil.copytree(sources, site / "compat", ignore=shutil.ignore_patterns("*.so"))
    environment = {**os.environ, "PYTHONPATH": str(site), "TORCH_COMPILE_DISABLE": "1"}
    environment |= {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}

    def run(*arguments):
        command = [sys.executable, "-S", *map(str, arguments)]
        done = subprocess.run(command, env=environment, cwd=site, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run


@pytest.mark.only_backend("triton")
def test_a_bare_machine_collects_every_test_file(backend, bare_python):
    names = "backends/accelerator", "backends/triton", "models/accelerator"
    folders = [ROOT / "tests" / name for name in names]
    files = [file for folder in folders for file in folder.glob("test_*.py")]
    listed = bare_python("-m", "pytest", "--collect-only", "-qq", "-p", "no:cacheprovider", *files)
    assert len(re.findall(r"^\S+\.py: \d+$", listed, re.MULTILINE)) == len(files)


def test_a_bare_machine_verifies_in_several_processes(bare_python, cli):
    chosen = "verify", "--op", "voxelize", "--op", "fp8_amax", "--backend", "reference", "--json"
    report = json.loads(bare_python("-m", "compat", *chosen, "--jobs", 2))
    assert not report["backends"]["cpu"]["available"]
    assert report["results"] == json.loads(cli(*chosen).out)["results"]


@needs_fp8_products
def test_a_bare_machine_times_every_op_of_the_gpu_backends(bare_python, tmp_path):
    path = tmp_path / "report.json"
    printed = bare_python(TINY, "bench", "gpu", "--repeats", 1, "--output", path)
    results = json.loads(path.read_text())["workloads"]["gpu"]
    assert all(note.endswith("is not installed.") for note in results["notes"]), results["notes"]
    assert "No comparison with mmcv: mmcv is not installed." in results["notes"]
    for contest in results["contests"]:
        assert "compat on reference" in [each["name"] for each in contest["contestants"]]
        assert contest["title"] in printed
    served = {op for name in ("aten", "triton", "upstream") for op in backends()[name].kernels}
    timed = {op for contest in results["contests"] for op in contest["ops"]}
    assert served <= all_ops().keys()
    assert served - timed == set()


def test_a_compiled_reference_runs_no_other_kernel(monkeypatch):
    for target, value in runpy.run_path(str(TINY))["SETTINGS"].items():
        monkeypatch.setattr(target, value)
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    plan = next(iter(workloads.items("gpu.images", "bench", Options())))
    with compat.trace() as trace:
        plan.build().peers["torch.compile"]()
    assert [(call.op, call.backend) for call in trace.calls] == [("carafe", "reference")]


@pytest.mark.parametrize(
    "part",
    [
        "attention",
        "boxes",
        pytest.param("fp8", marks=needs_fp8_products),
        "images",
        "points",
        "sampling",
        "scheduler",
        "transformer",
    ],
)
def test_peers_in_plain_torch_give_compats_results(part, monkeypatch):
    for target, value in runpy.run_path(str(TINY))["SETTINGS"].items():
        monkeypatch.setattr(target, value)
    compared = 0
    for plan in workloads.items(f"gpu.{part}", "bench", Options()):
        if ", float16" in plan.title:  # `grid_sample` would round the locations themselves.
            continue
        contest = plan.build()
        for name in contest.peers.keys() & {"torch", "plain torch"}:
            results = tree_leaves(contest.peers[name]()), tree_leaves(contest.compat())
            for theirs, ours in zip(*results, strict=True):
                compared += 1
                if ours is None or not ours.is_floating_point():
                    assert theirs is ours or torch.equal(theirs, ours), plan.title
                else:
                    # `cdist` loses half of float32's digits, and the peers round at every step.
                    error = (theirs - ours).float().norm() / ours.float().norm()
                    assert error < max(1e-3, 8 * torch.finfo(ours.dtype).eps), plan.title
    assert compared
