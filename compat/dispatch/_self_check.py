"""Tries an accelerator's kernel on tiny samples before it serves its first call of a kind."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from compat.backends import Kernel
from compat.dispatch import _aside
from compat.dispatch._compare import (
    copied_to,
    differences,
    new_sites,
    results_of_two_calls,
    tensors_among,
    tolerance_for,
)
from compat.dispatch._errors import FallbackWarning
from compat.dispatch._registry import REFERENCE, backends
from compat.dispatch._samples import Draw

if TYPE_CHECKING:
    from compat.dispatch._op import Op

_SAMPLES, _MOST_VALUES = 2, 100_000

_lock = threading.RLock()
_faults: dict[tuple[str, str, str, torch.dtype, str], str] = {}


def dtype_of(args: Sequence[Any], dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """The dtype of the samples that stand for this call."""
    if args[0].dtype in dtypes:
        first: torch.dtype = args[0].dtype
        return first
    asked = args[-1]  # An op that reads bytes names its result's dtype last.
    return asked if isinstance(asked, torch.dtype) and asked in dtypes else dtypes[0]


def fault(
    op: "Op[Any]", backend: str, device: torch.device, dtype: torch.dtype, variant: str
) -> str:
    """Why this kernel is set aside for such calls, or ""."""
    key = (op.name, backend, device.type, dtype, variant)
    if key in _faults:
        return _faults[key]
    with _lock:
        # The rounding of 16 bits would hide a small error.
        if dtype.itemsize == 2 and (found := fault(op, backend, device, torch.float32, variant)):
            _faults[key] = found
        if key not in _faults:
            found = _aside.run(partial(_check, op, backend, device, dtype, variant), device)
            kind = ", ".join(filter(None, [variant, str(dtype).removeprefix("torch.")]))
            _faults[key] = found and f"it failed the self-check ({kind}): {found}"
            if found:
                message = f"{backend}'s kernel for {op.name} is set aside, since {_faults[key]}"
                warnings.warn(message, FallbackWarning, stacklevel=2)
        return _faults[key]


def _check(
    op: "Op[Any]", backend: str, device: torch.device, dtype: torch.dtype, variant: str
) -> str:
    kernel, reference = (backends()[name].kernels[op.name] for name in (backend, REFERENCE))
    for args, placed in islice(trials(op, kernel, device, dtype, variant), _SAMPLES):
        expected = results_of_two_calls(reference.run, args) | new_sites(args)
        try:
            actual = results_of_two_calls(kernel.run, placed) | new_sites(placed)
            faults = list(
                differences(actual, expected, tolerance_for(op.name, backend, placed, op.tolerance))
            )
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # On a sample that is known to be good, this is a fault.
            return f"{type(error).__name__}: {error}"
        if faults:
            return faults[0]
    return ""


def trials(
    op: "Op[Any]", kernel: Kernel, device: torch.device, dtype: torch.dtype, variant: str
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """The kernel's arguments, on the CPU and on the device, for each ordinary sample of a kind."""
    for make in op.samples.values():
        given = make(Draw(dtype))
        _aside.first_calls().clear()
        op.function(*given)
        args = copied_to("cpu", _aside.first_calls()[op.name])
        if op.variant(*args) == variant and all(map(_is_ordinary, tensors_among(args).values())):
            placed = copied_to(device, args)
            if kernel.declines is None or not list(kernel.declines(*placed)):
                yield args, placed


def _is_ordinary(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _MOST_VALUES and bool(tensor.isfinite().all())
