"""What a workload is given, and what it hands to `demo` and `bench`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from compat._bench.lidar.voxels import Scan

Run = Callable[[], object]


def built_on_first_run(build: Callable[..., Run], *arguments: object) -> Run:
    """Return a run that builds itself, so that a peer that cannot build fails in its warm-up."""
    built = cache(partial(build, *arguments))
    return lambda: built()()


@dataclass(frozen=True)
class Options:
    """What the user asked of a workload: a scan, how much denser to make it, and a plot's path."""

    scan: Scan | None = None
    scale: int = 1
    plot: Path | None = None


@dataclass(frozen=True)
class Demonstration:
    """A model to run on every backend. `prepare` puts it on a device, in a dtype."""

    title: str
    prepare: Callable[[torch.device, torch.dtype], Callable[[], Tensor]]


@dataclass(frozen=True)
class Contest:
    """One job, done by compat and by its peers on `compat.device()`.

    With `each_backend`, compat also competes with each backend forced that has one of its ops.
    """

    title: str
    compat: Run
    peers: Mapping[str, Run]
    flop: int | None = None
    threads: int | None = None
    each_backend: bool = False


@dataclass(frozen=True)
class Plan:
    """A contest whose inputs are made only if it is chosen, and are freed after it."""

    title: str
    build: Callable[[], Contest]


@dataclass(frozen=True)
class Overhead:
    """A timing of what `wrapped` costs on top of `bare`, where one call is too short to time."""

    title: str
    wrapped: Run
    bare: Run
    calls: int
