"""Compares a backend's kernel with the float64 reference on one of its op's samples."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from compat.dispatch import Draw, Op, backends, use_backend
from compat.dispatch._checking.compare import (
    differences,
    named_outputs,
    outputs_and_gradients,
    results_of_two_calls,
    tolerance_for,
)


@dataclass(frozen=True)
class Case:
    """One sample of an op, to be run on one backend, dtype and device."""

    op: Op[Any]
    sample: str
    backend: str
    dtype: torch.dtype
    device: str = "cpu"
    seed: int = 0

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.op.name}-{self.sample}-{self.backend}-{dtype}"


def run(
    case: Case, *, widen: bool = False, twice: bool = False, like: str = ""
) -> dict[str, Tensor]:
    """Run a case, and return its outputs and its inputs' gradients by name.

    There are no gradients if its backend has none, or the one that its results are to be `like`.
    """
    draw = Draw(case.dtype, case.device, seed=case.seed, widen=widen)
    with use_backend(case.backend):
        if not backends()[like or case.backend].has_gradients:
            with torch.no_grad():
                return named_outputs(case.op.function(*case.op.samples[case.sample](draw)))
        measure = results_of_two_calls if twice else outputs_and_gradients
        return measure(case.op.function, case.op.samples[case.sample](draw))


@contextmanager
def watching(op: Op[Any]) -> Iterator[Callable[[], tuple[Any, ...]]]:
    """Give the block a function that returns the arguments of the op's latest dispatch."""
    with patch.object(op, "select", wraps=op.select) as select:
        yield lambda: select.call_args.args


def mismatches(case: Case) -> Iterator[str]:
    """Yield a line for each output or gradient that is outside the op's tolerance."""
    twice = case.device != "cpu"
    with watching(case.op) as kernel_arguments:
        actual = run(case, twice=twice)
    expected = run(
        Case(case.op, case.sample, "reference", case.dtype, seed=case.seed),
        widen=True,
        twice=twice,
        like=case.backend,
    )
    allowed = tolerance_for(case.op.name, case.backend, kernel_arguments(), case.op.tolerance)
    yield from differences(actual, expected, allowed)
