"""Context parallelism, and a vocabulary that ranks share, on two simulated NPUs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = Path(__file__).with_name("programs") / "shared_sequences.py"


def test_two_ranks_give_the_cpus_results_from_the_vendors_kernels(tmp_path):
    def run(rank):
        command = [sys.executable, PROGRAM, str(rank), tmp_path / "store"]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, range(2)))
    assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
