import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def test_ddp_and_fsdp_train_as_one_process_does_though_a_rank_has_an_empty_batch(tmp_path):
    def run(rank):
        command = [sys.executable, Path(__file__).with_name("ranks.py"), rank, tmp_path / "store"]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.run(command, capture_output=True, text=True, timeout=400, env=loopback)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    errors = "\n".join(result.stderr for result in results)
    assert all(result.stdout.endswith("passed\n") for result in results), errors
