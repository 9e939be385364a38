import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


@pytest.mark.parametrize(("program", "ranks"), [("two_ranks.py", 2), ("four_ranks.py", 4)])
def test_several_processes_give_one_processs_results(tmp_path, program, ranks):
    def run(rank):
        command = [sys.executable, Path(__file__).with_name(program), str(rank), tmp_path / "store"]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(run, range(ranks)))
    assert [r.stdout for r in results] == ["passed\n"] * ranks, [r.stderr for r in results]
