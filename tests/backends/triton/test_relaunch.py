"""A relaunch gives the driver what Triton's own launch does. A stub stands in for the driver."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

from compat.backends.triton._relaunch import can_relaunch

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.only_backend("triton"),
    pytest.mark.skipif(not can_relaunch(), reason="this Triton makes every launch itself"),
]


@pytest.fixture
def stub(tmp_path):
    if torch.version.cuda:
        pytest.skip("this torch could load the real driver first")
    headers = Path(import_module("triton").__file__).parent / "backends" / "nvidia" / "include"
    library = tmp_path / "libcuda.so.1"
    flags = "-shared", "-fPIC", f"-Wl,-soname,{library.name}", f"-I{headers}"
    subprocess.run(["cc", *flags, HERE / "stub_libcuda.c", "-o", library], check=True)
    return library


def test_the_driver_cannot_tell_a_relaunch_from_tritons_own(backend, stub):
    process = subprocess.run(
        [sys.executable, HERE / "record_relaunches.py", stub],
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_LIBCUDA_PATH": str(stub.parent)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    launches = json.loads(process.stdout)
    assert launches
    for label, tritons, ours in launches:
        *_, parameters = tritons
        assert parameters, label
        assert ours == tritons, label
