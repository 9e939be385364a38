"""Tries a kernel on its op's tiny samples, in place of a call whose own values cannot be had."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from compat._base.deferred_checks import DeferredError
from compat.backends import Kernel
from compat.dispatch._checking import check_thread
from compat.dispatch._checking.compare import (
    copied_to,
    differences,
    new_sites,
    results_of_two_calls,
    tensors_among,
    tolerance_for,
)
from compat.dispatch._checking.health import require_alive
from compat.dispatch._errors import FallbackWarning
from compat.dispatch._registry import REFERENCE, backends
from compat.dispatch._samples import Draw

if TYPE_CHECKING:
    from compat.dispatch._op import Op

_SAMPLES, _MOST_VALUES = 2, 100_000


class SampleKind(NamedTuple):
    """What decides which samples stand for a call."""

    device: torch.device
    dtype: torch.dtype
    variant: str
    trains: bool


_faults: dict[tuple[str, str, SampleKind], str] = {}


def kind_of(op: "Op[Any]", args: Sequence[Any]) -> SampleKind:
    # An op that reads bytes names its result's dtype last.
    named = [each for each in (args[0].dtype, args[-1]) if isinstance(each, torch.dtype)]
    dtype = [*[each for each in named if each in op.dtypes], op.dtypes[0]][0]
    learns = [arg.requires_grad for arg in args if isinstance(arg, Tensor)]
    hidden = torch._C._are_functorch_transforms_active()  # `vmap` hides `requires_grad`.
    trains = torch.is_grad_enabled() and (hidden or any(learns))
    return SampleKind(args[0].device, dtype, op.variant(*args), trains)


def known_fault(op: "Op[Any]", backend: str, kind: SampleKind) -> str:
    return _faults.get((op.name, backend, kind), "")


def fault(op: "Op[Any]", backend: str, kind: SampleKind) -> str:
    """Returns why this kernel is set aside for such calls, or ""."""
    key = op.name, backend, kind
    # The rounding of 16 bits would hide a small error.
    wide = kind._replace(dtype=torch.float32)
    if kind.dtype.itemsize == 2 and (found := fault(op, backend, wide)):
        _faults[key] = found
    if key not in _faults:
        found = check_thread.run(partial(_check, op, backend, kind), kind.device)
        name = ", ".join(filter(None, [kind.variant, str(kind.dtype).removeprefix("torch.")]))
        _faults[key] = found and f"it failed the self-check on samples ({name}): {found}"
        if found:
            message = f"{backend}'s kernel for {op.name} is set aside, since {_faults[key]}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
    return _faults[key]


def _check(op: "Op[Any]", backend: str, kind: SampleKind) -> str:
    kernel, reference = (backends()[name].kernels[op.name] for name in (backend, REFERENCE))
    for args, placed in islice(trials(op, kernel, kind), _SAMPLES):
        expected = results_of_two_calls(reference.run, args) | new_sites(args)
        tolerance = tolerance_for(op.name, backend, placed, op.tolerance)
        try:
            actual = results_of_two_calls(kernel.run, placed) | new_sites(placed)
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
    op: "Op[Any]", kernel: Kernel, kind: SampleKind
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """The kernel's arguments, on the CPU and on the device, for each ordinary sample of a kind."""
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
            if kernel.declines is None or not list(kernel.declines(*placed)):
                yield args, placed


def _is_ordinary(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _MOST_VALUES and bool(tensor.isfinite().all())
