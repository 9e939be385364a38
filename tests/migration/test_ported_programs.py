"""What `scan`, `migrate` and `install` make of torch_npu, which only `--device` stands in for."""

import json

from compat.cli import main

PORTED = """import torch
import torch_npu
from torch_npu import npu_swiglu
from torch_npu.contrib import transfer_to_npu
from torch_npu.optim import NpuFusedLamb
torch_npu.npu.set_compile_mode(jit_compile=False)
torch_npu.optim.NpuFusedAdamW.step
torch_npu.npu_hans_encode(x)
torch.ops.npu.npu_swiglu(x)
torch_npu.profiler.profile()
"""


def test_scan_tells_the_served_names_from_those_that_need_an_npu(project, capsys):
    root = project({"model.py": PORTED})
    main(["scan", str(root), "--json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert {each["kind"] for each in findings} == {"device"}
    assert {each["line"]: each["detail"].split()[1] for each in findings if each["detail"]} == {
        3: "served",
        5: "not",
        7: "served",
        8: "not",
        9: "not",
    }
    main(["scan", str(root)])
    assert "torch_npu.npu_hans_encode" in capsys.readouterr().out.partition("Fails on a CPU")[2]


def test_migrate_leaves_it_since_an_npu_needs_the_real_one(project):
    root = project({"model.py": PORTED})
    main(["migrate", str(root), "--write"])
    assert (root / "model.py").read_text() == PORTED


def test_without_a_device_a_programs_probe_finds_none(python):
    program = (
        "import compat, importlib.util as u; compat.install(); print(u.find_spec('torch_npu'))"
    )
    assert python("-c", program).stdout == "None\n"
