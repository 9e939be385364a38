"""Runs `python PROGRAM RANK STORE_FILE` for each of several ranks, which share one import of torch.

Imports are most of such a program's time. The first rank to fail ends the others.
"""

import gc
import os
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

# `torch.utils.checkpoint` imports the compiler on its first call.
PRELOADED = ("pytest", "torch._dynamo", "compat.transformer_engine.pytorch")


def run_on_ranks(program, ranks, folder):
    """Require every rank to reach the program's end."""
    command = [sys.executable, __file__, program, str(ranks), folder / "store"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr


def _be_a_rank(rank, program, store):
    sys.argv = [program, str(rank), store]
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    program, ranks, store = sys.argv[1:]
    sys.path[0] = str(Path(program).parent)
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    gc.enable()
    start = import_module("torch.multiprocessing").start_processes
    start(_be_a_rank, (program, store), int(ranks), start_method="fork")
