"""Measures what it costs to choose a kernel."""

from collections.abc import Iterator
from functools import partial

import torch

import compat
from compat._bench.cases import Options, Overhead
from compat._ops import all_ops
from compat._ops.sparse import make_window, strided_geometry
from compat.dispatch import backends


def bench(options: Options) -> Iterator[Overhead]:
    """Yield the overhead of dispatch, on an op whose kernel does next to nothing."""
    # Once a geometry is built, this op's kernel has next to nothing left to do.
    op = all_ops()["sparse_output_sites"]
    site = torch.zeros(1, 2, dtype=torch.int32, device=compat.device())
    arguments = site, strided_geometry(site, [2], 1, make_window(1, 2, 2))
    with compat.trace() as trace:
        op.dispatch(*arguments)
    kernel = backends()[trace.calls[0].backend].kernels[op.name].run
    yield Overhead(
        "Dispatch, over calling the kernel directly",
        wrapped=partial(op.dispatch, *arguments),
        bare=partial(kernel, *arguments),
        calls=20_000,
    )
