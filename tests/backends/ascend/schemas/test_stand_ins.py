"""The stand-in torch_npu has the real one's schemas, and gives the shapes of its Meta kernels."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_npu

HERE = Path(__file__).parent
DESCRIBE = HERE / "describe_calls.py"
STAND_INS = HERE.parents[2] / "stand_ins"


@pytest.mark.skipif(
    not hasattr(torch._C, "_acc"), reason="this torch is too old for the simulated device"
)
def test_the_stand_ins_have_the_real_schemas_and_result_shapes():
    assert "simulated" not in torch_npu.__version__
    # Both packages define torch.ops.npu, so the stand-ins need another process.
    environment = os.environ | {"PYTHONPATH": str(STAND_INS), "SIMULATED_NPU": "Ascend950PR"}
    printed = subprocess.check_output([sys.executable, DESCRIBE], env=environment, timeout=300)
    stand_in, real = json.loads(printed), runpy.run_path(str(DESCRIBE))["describe"]()

    every_call = runpy.run_path(str(STAND_INS / "torch_npu" / "simulator.py"))["CALLS"]
    assert set(real["calls"]) == {name for name in every_call if name.startswith("npu_")}
    assert stand_in["dtypes"] == real["dtypes"]
    for name, facts in real["calls"].items():
        assert stand_in["calls"][name] == facts, name
