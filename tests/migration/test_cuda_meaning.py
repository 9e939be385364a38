"""`compat run --device cpu` means what CUDA means. The checks are in `programs/meaning`."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel

from compat.migration._run import _autocast_kernels

PROGRAM = Path(__file__).with_name("programs") / "cuda_meaning.py"
FOLDER = PROGRAM.with_name("meaning")
CHECKS = [
    f"{file.stem}.{name}"
    for file in sorted(FOLDER.glob("*.py"))
    for name in re.findall(r"(?m)^def (check_\w+)", file.read_text())
]


def failed(report):
    return "\n".join(f"{name}: {why}" for name, why in report["failures"].items() if why)


# One test has them all, since a process takes seconds to start.
def test_every_check_passes_and_ops_get_the_dtypes_of_cudas_autocast(python, tmp_path, monkeypatch):
    done = python("-m", "compat", "run", "--device", "cpu", PROGRAM, tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert "Overriding" not in done.stderr
    assert sorted(report["failures"]) == sorted(CHECKS)
    assert not failed(report), failed(report)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    # Fake CUDA tensors go through CUDA's real autocast, on any build. The choice of cuDNN or of a
    # fused attention may ask for the driver.
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    with FakeTensorMode(), sdpa_kernel(SDPBackend.MATH):
        expected = runpy.run_path(str(FOLDER / "autocast_calls.py"))["result_dtypes"]()
    assert report["dtypes"] == expected


def test_a_torch_that_has_already_compiled_is_redirected_too(python, tmp_path):
    python(PROGRAM, tmp_path / "report.json", "--late")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["failures"]
    assert not failed(report), failed(report)


@pytest.mark.parametrize(
    ("macro", "rules"),
    [
        ("LOWER_PRECISION_FP", {"_in_lower"}),
        ("FP32", {"_in_float32"}),
        ("FP32_SET_OPT_DTYPE", {"_set_dtype"}),
        ("PROMOTE", {"_in_widest", "_sample_in_widest"}),
    ],
)
def test_the_rules_are_those_in_torchs_header(macro, rules):
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    body = re.search(rf"(?s)#define AT_FORALL_{macro}\(_\)(.*?)(\n\n|\Z)", header)[1]
    names = [name.replace(", ", ".") for name in re.findall(r"_\((.+?)\)", body)]
    kernels = _autocast_kernels._kernels()
    assert {kernels[name].args[0].__name__ for name in names if name in kernels} == rules
    left_to_the_cpu = set(names) - set(kernels)
    assert left_to_the_cpu <= _autocast_kernels.ops_with_a_kernel_at("AutocastCPU")
