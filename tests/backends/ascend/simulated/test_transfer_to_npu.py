"""What `transfer_to_npu` breaks, and that compat mends it whichever way it comes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "after_the_transfer.py"
BROKEN_BY_2_7_1 = {
    *("generators", "events", "load", "from_file", "custom_fwd", "autocast_state"),
    *("asarray", "new", "warning_filters", "logging_setup"),
}


@pytest.fixture
def failures(tmp_path):
    def run(release, *words):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"SIMULATED_TRANSFER_TO_NPU": release},
        )
        assert done.returncode == 0, done.stderr
        return {name: found for name, found in json.loads(done.stdout).items() if found is not True}

    return run


def test_the_stand_in_breaks_what_the_real_module_does(failures):
    assert failures("2.7.1", PROGRAM, "the program").keys() == BROKEN_BY_2_7_1


def test_compat_run_mends_it(failures):
    run = "-m", "compat", "run", "--device", "npu", "--only", "none"
    assert failures("2.13.0", *run, PROGRAM, "nothing") == {}


def test_our_import_of_mx_driving_mends_it(failures):
    assert failures("2.7.1", PROGRAM, "layer") == {}


def test_install_mends_it_too(failures):
    install = "import compat, runpy, sys; compat.install([], device='npu')"
    start = f"{install}; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    assert failures("2.13.0", "-c", start, PROGRAM, "nothing") == {}
