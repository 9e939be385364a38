"""Programs that were written for GPUs run over the real mmcv 1.x, which has no compiled ops."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
STAND_INS = Path(__file__).parents[2] / "stand_ins"


@pytest.mark.parametrize("release", ["1.4.0", "1.7.2"])
@pytest.mark.parametrize(
    ("device", "program", "path"),
    [("cpu", "on_a_cpu.py", []), ("npu", "on_an_npu.py", [STAND_INS])],
)
def test_both_wrappers_train_on_one_rank_and_on_two(release, device, program, path, tmp_path):
    folders = [Path(os.environ["MMCV_1_RELEASES"], release), *path, os.getenv("PYTHONPATH")]
    done = subprocess.run(
        [sys.executable, "-m", "compat", "run", "--device", device, PROGRAMS / program, release],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode, done.stdout.count("passed")) == (0, 3), done.stderr
