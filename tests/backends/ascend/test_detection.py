"""A torch_npu that is missing or broken changes nothing but the backend's reason."""

import os
import subprocess
import sys

import pytest

CODE = """
import compat
from compat.dispatch import backends
compat.SubMConv1d(1, 1, 3)
print(compat.device(), backends()["ascend"].reason)
"""
NO_CHIP = "import torch, types; torch.npu = types.SimpleNamespace(is_available=lambda: False)"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "torch_npu is not installed"),
        ("raise ImportError('libhccl.so')", "torch_npu fails to import (ImportError: libhccl.so)"),
        (NO_CHIP, "torch_npu finds no NPU"),
    ],
)
def test_the_reason(tmp_path, source, reason):
    (tmp_path / "mx_driving.py").write_text("print('mx_driving was imported')")
    (tmp_path / "torch_npu.py").write_text(source or "")
    code = CODE if source else f"import sys; sys.modules['torch_npu'] = None{CODE}"
    variables = {"CUDA_VISIBLE_DEVICES": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, env=os.environ | variables)
    assert printed == f"cpu {reason}\n"
