"""Follows the contributor's page with its own code, in a process that has only that added."""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch

import compat
from compat.backends import Backend
from compat.dispatch._registry import _load_plugin

from .pages import ROOT, blocks, file_name, python

PAGE = (ROOT / "docs" / "contributing.md").read_text()


def section(heading):
    return PAGE.partition(f"\n## {heading}")[2].partition("\n## ")[0]


def verified(text, folder):
    """The results of the section's command. `python -m` imports from `folder` first."""
    (command,) = blocks(text, "sh")
    return json.loads(python("-m", *shlex.split(command), "--json", folder=folder))["results"]


def test_an_op_takes_its_definition_and_one_reference_kernel(tmp_path):
    text = section("Adding an op")
    shutil.copytree(Path(compat.__file__).parent, tmp_path / "compat")
    definition, kernel = blocks(text, "python")
    (tmp_path / file_name(definition)).write_text(definition)
    (tmp_path / "compat" / file_name(kernel)).write_text(kernel)
    results = verified(text, tmp_path)
    assert [(each["op"], each["status"]) for each in results] == [("softcap", "passed")] * 12


@pytest.fixture
def with_a_new_library(tmp_path):
    """A copy of the package with the recipe's facade and manifest, beside the recipe's program."""
    shutil.copytree(Path(compat.__file__).parent, tmp_path / "compat")
    files = {file_name(block): block for block in blocks(section("Adding a library"), "python")}
    assert sum(name.startswith("compat/") for name in files) == 2
    for name, text in files.items():
        assert not (tmp_path / name).exists()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_library_takes_a_facade_and_one_manifest(with_a_new_library):
    folder, result = with_a_new_library, "[1.0, -1.0]\n"
    (commands,) = blocks(section("Adding a library"), "sh")
    scan, run, migrate = map(shlex.split, commands.splitlines())

    install = """
from importlib.metadata import version
import compat
compat.install()
import acme_norm
print(acme_norm is compat.acme_norm, "acme_norm" in dir(compat), version("acme-norm"))
import project.train
"""
    assert python("-c", install, folder=folder) == f"True True 1.2.0\n{result}"

    findings = json.loads(python("-m", *scan, "--json", folder=folder))["findings"]
    assert [(each["kind"], each["name"], list(each["ops"])) for each in findings] == [
        ("served", "acme_norm.fused_rms_norm", ["rms_norm"])
    ] * 2
    assert "reference" in findings[0]["backends"]

    assert python("-m", *run, folder=folder) == result

    python("-m", *migrate, "--only", "acme_norm", folder=folder)
    assert "from compat.acme_norm import fused" in (folder / "project/train.py").read_text()
    assert python("-m", "project.train", folder=folder) == result


def test_a_new_librarys_facade_has_its_layer_with_no_edit(with_a_new_library):
    pytest.importorskip("importlinter")
    folder = with_a_new_library
    shutil.copy(ROOT / "setup.cfg", folder)
    shutil.copytree(ROOT / "tools", folder / "tools")
    command = [sys.executable, "-c", "from importlinter.cli import lint_imports_command as c; c()"]

    def lint():
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)

    assert (done := lint()).returncode == 0, done.stdout + done.stderr
    (folder / "compat/acme_norm/layers.py").write_text("import compat.spconv")
    assert "compat.acme_norm is not allowed to import compat.spconv" in lint().stdout


def test_a_backend_from_another_package_takes_no_change_here(tmp_path):
    text = section("Adding a backend")
    (module,), (settings,) = blocks(text, "python"), blocks(text, "toml")
    (tmp_path / file_name(module)).write_text(module)
    # What pip would write.
    project = pytest.importorskip("tomllib").loads(settings)["project"]
    ((group, entries),) = project["entry-points"].items()
    (metadata := tmp_path / "acme_kernels-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\n")
    lines = [f"[{group}]", *map(" = ".join, entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))

    results = verified(text, tmp_path)
    assert {(each["backend"], each["dtype"] == "float32", each["status"]) for each in results} == {
        ("acme", True, "passed"),
        ("acme", False, "declined"),
    }


@pytest.mark.skipif(compat.device().type != "cpu", reason="an NPU or a GPU comes first")
def test_a_plug_ins_device_is_used_only_where_it_is_present(add_backend, monkeypatch):
    monkeypatch.setattr(torch.xpu, "is_available", lambda: True)
    add_backend("broken", devices=["xpu"], probe=lambda: "no driver")
    add_backend("unknown", devices=["fpga"])
    assert compat.device().type == "cpu"
    add_backend("acme", devices=["xpu"])
    assert compat.device().type == "xpu"
    monkeypatch.setattr(torch.xpu, "is_available", lambda: False)
    assert compat.device().type == "cpu"


@pytest.mark.parametrize(
    ("name", "op", "warning"),
    [("acme", "rmsnorm", r"lacks: \['rmsnorm'\]"), ("cpu", "rms_norm", "'cpu' is taken")],
)
def test_a_kernel_that_could_never_run_gives_a_warning(name, op, warning, monkeypatch):
    backend = Backend(name, devices=["cpu"])
    backend.kernel(op)(print)
    monkeypatch.setattr(EntryPoint, "load", lambda entry: backend)
    with pytest.warns(UserWarning, match=warning):
        _load_plugin(EntryPoint(name, "acme_kernels:backend", "compat.backends"))
