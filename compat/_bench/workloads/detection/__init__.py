"""Every op of mmcv's CPU build, and its commonest others. Each part is a family of ops."""

from collections.abc import Iterator
from importlib import import_module

from compat._bench import workloads
from compat._bench.cases import Options, Plan

THREADS = 2


def bench(options: Options) -> Iterator[Plan]:
    """Yield the plans of every part."""
    for part in workloads.parts("detection"):
        yield from import_module(f"{workloads.__name__}.{part}").bench(options)
