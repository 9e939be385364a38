"""Every op that a GPU backend serves, at a real model's size. Each part is a family of ops."""

from collections.abc import Iterator
from importlib import import_module

from compat._bench import workloads
from compat._bench.cases import Options, Plan


def bench(options: Options) -> Iterator[Plan]:
    """Yield the plans of every part."""
    for part in workloads.parts("gpu"):
        yield from import_module(f"{workloads.__name__}.{part}").bench(options)
