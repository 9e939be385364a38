"""Shares work among processes, since Triton compiles on one core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

import torch

from compat.cli import _output
from compat.cli._errors import CommandError

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def map_over(
    function: Callable[[_Task], _Result], tasks: Sequence[_Task], jobs: int, title: str
) -> list[_Result]:
    """The function's result for each task, in order. A single job runs in this process."""
    if jobs == 1:
        return [function(task) for task in _output.progress(tasks, title)]
    # A forked process could not use the device.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _set_up)
    try:
        futures = [pool.submit(function, task) for task in tasks]
        return [future.result() for future in _output.progress(futures, title)]
    except BrokenExecutor as error:
        raise CommandError("one of the processes died; `--jobs 1` will show why") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _set_up() -> None:
    os.dup2(2, 1)  # Whatever a library prints must stay out of the JSON.
    torch.set_num_threads(1)
