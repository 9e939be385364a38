"""Tries a kernel on its op's tiny samples, in place of a call whose own values cannot be had."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.deferred_checks import DeferredError
from compat._base.torch_private import is_under_torch_func
from compat.dispatch._bound_kernel import BoundKernel, bound_kernel
from compat.dispatch._checking import check_thread
from compat.dispatch._checking.compare import (
    copied_to,
    differences,
    findings,
    results_of_two_calls,
    tensors_among,
    tolerance_for,
)
from compat.dispatch._checking.health import require_alive
from compat.dispatch._contract import device_of
from compat.dispatch._definition import Definition
from compat.dispatch._errors import FallbackWarning
from compat.dispatch._registry import REFERENCE
from compat.dispatch._samples import Draw

_SAMPLES, _MOST_VALUES = 2, 100_000


class SampleKind(NamedTuple):
    """The traits of a call that decide which samples stand for it."""

    device: torch.device
    dtype: torch.dtype
    variant: str
    trains: bool


_faults: dict[tuple[str, str, SampleKind], str] = {}


def kind_of(op: Definition, args: Sequence[Any]) -> SampleKind:
    """Return the kind of sample that can stand for a call."""
    dtype = args[0].dtype
    if dtype not in op.dtypes:  # An op that reads bytes may be told its result's dtype.
        told = [arg for arg in args if isinstance(arg, torch.dtype) and arg in op.dtypes]
        dtype = told[0] if told else op.dtypes[0]
    learns = [arg.requires_grad for arg in args if isinstance(arg, Tensor)]
    hidden = is_under_torch_func()  # `vmap` hides `requires_grad`.
    trains = torch.is_grad_enabled() and (hidden or any(learns))
    return SampleKind(device_of(args), dtype, op.variant(*args), trains)


def known_fault(op: Definition, backend: str, kind: SampleKind) -> str:
    """Return the fault that an earlier check found on such samples, without running one."""
    return _faults.get((op.name, backend, kind), "")


def fault(op: Definition, backend: str, kind: SampleKind) -> str:
    """Return why this kernel is set aside for such calls, or "". The first asking checks it."""
    key = op.name, backend, kind
    # The rounding of 16 bits would hide a small error.
    wide = kind._replace(dtype=torch.float32)
    if kind.dtype.itemsize == 2 and (found := fault(op, backend, wide)):
        _faults[key] = found
    if key not in _faults:
        found = check_thread.run(partial(_check, op, backend, kind), kind.device)
        name = ", ".join(filter(None, [kind.variant, str(kind.dtype).removeprefix("torch.")]))
        _faults[key] = f"it failed the self-check on samples ({name}): {found}" if found else ""
        if found:
            message = f"{backend}'s kernel for {op.name} is set aside, since {_faults[key]}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
    return _faults[key]


def _check(op: Definition, backend: str, kind: SampleKind) -> str:
    kernel, reference = (bound_kernel(op.name, name) for name in (backend, REFERENCE))
    for args, placed in islice(trials(op, kernel, kind), _SAMPLES):
        expected = results_of_two_calls(reference.run, args) | findings(args)
        tolerance = tolerance_for(op.name, backend, placed, op.tolerance)
        try:
            actual = results_of_two_calls(kernel.run, placed) | findings(placed)
            faults = list(differences(actual, expected, tolerance))
        except (torch.OutOfMemoryError, DeferredError):
            raise
        except Exception as error:  # On a sample that is known to be good, this is a fault.
            require_alive(kind.device, error)
            return f"{type(error).__name__}: {error}"
        if faults:
            require_alive(kind.device)
            return faults[0]
    return ""


def trials(
    op: Definition, kernel: BoundKernel, kind: SampleKind
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Yield each ordinary sample of a kind as a kernel's arguments, on the CPU and the device."""
    for make in op.samples.values():
        given = make(Draw(kind.dtype))
        check_thread.first_calls().clear()
        op.function(*given)
        args = copied_to("cpu", check_thread.first_calls()[op.name])
        tensors = tensors_among(args).values()
        if op.variant(*args) == kind.variant and all(map(_is_ordinary, tensors)):
            for tensor in tensors:
                tensor.requires_grad_(kind.trains and tensor.requires_grad)
            placed = copied_to(kind.device, args)
            if not kernel.refusal(*placed):
                yield args, placed


def _is_ordinary(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _MOST_VALUES and bool(tensor.isfinite().all())
