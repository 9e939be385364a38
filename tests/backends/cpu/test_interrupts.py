"""Ctrl-C in the middle of a C++ kernel."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.only_backend("cpu")
def test_ctrl_c_ends_the_main_threads_call_and_nothing_else(backend):
    program = Path(__file__).with_name("long_calls.py")
    report = json.loads(subprocess.check_output([sys.executable, program], timeout=600))
    assert set(report["endings"].values()) == {"interrupted"}, report
    assert report["other_thread_goes_on"]
