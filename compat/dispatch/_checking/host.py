"""The trusted side of a check: our C++ on the host, or else plain torch there."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._base.structure import Structure
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking.parts import Whole
from compat.dispatch._registry import PORTABLE, backends, run_reference


def run_trusted(op: str, *args: Any) -> Any:
    """Run an op on the quickest of our kernels that takes these arguments on the host."""
    for name in ("cpu", PORTABLE):
        if op in backends()[name].kernels and backends()[name].available:
            kernel = bound_kernel(op, name)
            if not kernel.refusal(*args):
                return kernel.run(*args)
    return run_reference(op, *args)


def arguments_on_host(args: Sequence[Any], part: Whole) -> tuple[Any, ...]:
    """Return the part's arguments on the host, with 16-bit numbers in float32."""

    def copy(place: int, arg: Any) -> Any:
        if isinstance(arg, Structure):
            return part.of_structure(arg._copied_to("cpu")._unsolved(run_trusted))
        if not isinstance(arg, Tensor):
            return arg
        values = part.of_input(place, arg.detach()).to(torch.device("cpu"), copy=True)
        if values.is_floating_point():
            values = widen(values).requires_grad_(arg.requires_grad)
        return values

    return tuple(copy(place, arg) for place, arg in enumerate(args))
