"""Compares a kernel with a trusted one on the host, on one layer of a real model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from compat._ops import all_ops
from compat.dispatch import Draw, backends, use_backend
from compat.dispatch._checking.compare import (
    REAL_CALL_EPSILONS,
    copied_to,
    differences,
    results_of_two_calls,
    tolerance_for,
)
from compat.dispatch._checking.parity import watching
from compat.dispatch._policy import may_decline
from compat.dispatch._registry import REFERENCE

_CPP = "cpu"


@dataclass(frozen=True)
class Layer:
    """One call of an op, at the size that it has in a real model.

    `make` draws the arguments on the CPU. They go to `function`, or else straight to the op.
    `piecewise` gives the same results, for a call whose whole the reference could not hold.
    """

    op: str
    make: Callable[[Draw], tuple[Any, ...]]
    function: Callable[..., Any] | None = None
    piecewise: Callable[..., Any] | None = None


@dataclass(eq=False)
class LayerCheck:
    """Checks backends on one layer, with inputs and expected values that are made only once."""

    layer: Layer
    dtype: torch.dtype
    device: str
    _expected: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def mismatches(self, backend: str) -> Iterator[str]:
        """Run the layer on `backend`, and yield each way in which its results are wrong."""
        args = copied_to(self.device, self._args)
        with use_backend(backend), watching(all_ops()[self.layer.op]) as kernel_arguments:
            actual = self._results(args, backend)
        allowed = tolerance_for(self.layer.op, backend, kernel_arguments(), REAL_CALL_EPSILONS)
        trusted = REFERENCE if backend == _CPP else _best_on_the_host(self.layer.op)
        if trusted not in self._expected:
            with use_backend(trusted), may_decline.override(True):
                self._expected[trusted] = self._results(self._args, trusted)
        return differences(actual, self._expected[trusted], allowed._replace(rounded_twice=True))

    @cached_property
    def _args(self) -> tuple[Any, ...]:
        # Making a sparse layer's sites calls ops, which must not be the ones under test.
        with use_backend(_best_on_the_host("sparse_output_sites")):
            return self.layer.make(Draw(self.dtype))

    def _results(self, args: tuple[Any, ...], backend: str) -> dict[str, Tensor]:
        function = self.layer.function or all_ops()[self.layer.op].function
        if backend == REFERENCE and self.layer.piecewise:
            function = self.layer.piecewise
        return results_of_two_calls(function, args)


def _best_on_the_host(op: str) -> str:
    ours = backends()[_CPP]
    return _CPP if ours.available and op in ours.kernels else REFERENCE
