import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def test_two_processes_give_one_processs_results(tmp_path):
    def run(rank):
        command = [
            sys.executable,
            Path(__file__).with_name("two_ranks.py"),
            rank,
            tmp_path / "store",
        ]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    assert [result.stdout for result in results] == ["passed\n"] * 2, [r.stderr for r in results]
