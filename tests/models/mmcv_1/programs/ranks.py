"""Forks ranks from a program that has made its imports, which are most of a rank's time."""

import gc
import multiprocessing
import os
import socket

import torch
import torch._dynamo  # An optimizer imports it.


def run_on(count, check):
    """Tell each rank what torchrun would. The first one to fail ends the others."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    gc.freeze()
    torch.multiprocessing.start_processes(_rank, (count, port, check), count, start_method="fork")


def _rank(rank, count, port, check):
    multiprocessing.set_start_method(None, force=True)  # `init_dist` chooses it, in a new process.
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.makedirs(f"ranks_{count}", exist_ok=True)
    os.chdir(f"ranks_{count}")
    check()
    torch.distributed.destroy_process_group()
    print("passed", flush=True)
