"""Shares work among processes, since Triton compiles on one core."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from typing import TypeVar

import torch

from compat._base.user_errors import CommandError
from compat._bench.progress import progress

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class ProcessDied(CommandError):
    """A worker process ended before its task did."""


def map_over(
    function: Callable[[_Task], _Result], tasks: Sequence[_Task], jobs: int, title: str
) -> list[_Result]:
    """Return the function's result for each task, in order, from `jobs` processes."""
    results = dict(as_they_end(function, tasks, jobs, title))
    return [results[place] for place in range(len(tasks))]


def as_they_end(
    function: Callable[[_Task], _Result], tasks: Sequence[_Task], jobs: int, title: str
) -> Generator[tuple[int, _Result], None, None]:
    """Yield each task's place and its result as it ends. A single job runs in this process."""
    if jobs == 1:
        yield from enumerate(map(function, progress(tasks, title)))
        return
    # A forked process could not use the device.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _set_up)
    try:
        places = {pool.submit(function, task): place for place, task in enumerate(tasks)}
        for _, future in zip(progress(tasks, title), as_completed(places), strict=True):
            yield places[future], future.result()
    except BrokenExecutor as error:
        raise ProcessDied("one of the processes died; `--jobs 1` will show why") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _set_up() -> None:
    os.dup2(2, 1)  # Whatever a library prints must stay out of the JSON.
    torch.set_num_threads(1)
