"""Megatron-Core under `compat run`, in the processes of tox's `megatron` environment.

They need megatron-core on PYTHONPATH, and TEST_MEGATRON set. Starting a process takes longer than
training, so each process trains many scenarios.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

collect_ignore_glob = ["programs/*" if os.environ.get("TEST_MEGATRON") else "*"]
PROGRAM = Path(__file__).with_name("programs") / "train.py"
STAND_INS = Path(__file__).parents[2] / "stand_ins"


def train(folder, device, ranks, *names):
    """Gives each rank's results by scenario. That of one that failed is its traceback."""
    command = [sys.executable, "-m", "compat", "run", "--device", device, PROGRAM, folder, *names]
    path = [os.environ.get("PYTHONPATH"), str(STAND_INS) if device == "npu" else None]
    shared = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    with open(folder / "log", "w") as log:
        processes = [
            subprocess.Popen(
                command,
                env=shared | {"RANK": str(rank), "WORLD_SIZE": str(ranks)},
                stdout=log,
                stderr=log,
            )
            for rank in range(ranks)
        ]
        codes = [process.wait() for process in processes]
    assert codes == [0] * ranks, (folder / "log").read_text()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="session")
def one_rank(tmp_path_factory):
    return train(tmp_path_factory.mktemp("one_rank"), "cpu", 1, "one_rank")[0]


@pytest.fixture(scope="session")
def two_ranks(tmp_path_factory):
    return train(tmp_path_factory.mktemp("two_ranks"), "cpu", 2, "two_ranks")


@pytest.fixture(scope="session")
def npu(tmp_path_factory):
    names = "dense", "llama", "grouped", "grouped_fused", "offloaded", "distributed_optimizer"
    names += "dropout", "dropout_recomputed", "precision_aware"
    return train(tmp_path_factory.mktemp("npu"), "npu", 1, *names)[0]
