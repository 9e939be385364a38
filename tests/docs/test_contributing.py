"""Follows the contributor's page with its own code, in a process that has only that added."""

import json
import shlex
import shutil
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
