"""Libraries that look for ours, in the processes of tox's `neighbours` environment.

They need timm, mmdet and megatron-core on PYTHONPATH, and TEST_NEIGHBOURS set.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

collect_ignore_glob = ["programs/*" if os.environ.get("TEST_NEIGHBOURS") else "*"]


@pytest.fixture
def run_program(tmp_path):
    """Runs one of `programs`, perhaps under `compat run`, and gives its last line.

    `through` is a launcher that `compat run` is to start, with its options.
    """

    def run(name, *arguments, flags=(), path=None, through=()):
        folders = filter(None, [os.environ.get("PYTHONPATH"), path and str(path)])
        launcher = ["-m", "compat", "run", *flags, *through] if flags else []
        done = subprocess.run(
            [sys.executable, *launcher, Path(__file__).with_name("programs") / name, *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()[-1]

    return run
