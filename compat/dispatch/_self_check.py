"""Tries an accelerator's kernel on tiny samples before it serves its first call of a kind.

The check has a thread of its own, which inherits no inference mode, autocast, hook or tracer.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from compat.backends import Kernel
from compat.backends.geometry import Geometry
from compat.dispatch._compare import (
    Tolerance,
    copied_to,
    differences,
    results_of_two_calls,
    tensors_among,
)
from compat.dispatch._errors import FallbackWarning
from compat.dispatch._policy import Setting
from compat.dispatch._registry import REFERENCE, backends
from compat.dispatch._samples import Draw

if TYPE_CHECKING:
    from compat.dispatch._op import Op

_SAMPLES, _MOST_VALUES = 2, 100_000

running = Setting(False)
_thread = threading.local()
_lock = threading.RLock()
_faults: dict[tuple[str, str, str, torch.dtype, str], str] = {}


def owns_this_thread() -> bool:
    return hasattr(_thread, "calls")


def intercept(op: str, args: tuple[Any, ...]) -> Any:
    """Ops that are called while a sample is made run on the reference, unseen."""
    _thread.calls.setdefault(op, copied_to("cpu", args))
    return backends()[REFERENCE].kernels[op].run(*args)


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
            with running.override(True):
                found = _on_a_new_thread(partial(_check, op, backend, device, dtype, variant))
            kind = ", ".join(filter(None, [variant, str(dtype).removeprefix("torch.")]))
            _faults[key] = found and f"it failed the self-check ({kind}): {found}"
            if found:
                message = f"{backend}'s kernel for {op.name} is set aside, since {_faults[key]}"
                warnings.warn(message, FallbackWarning, stacklevel=2)
        return _faults[key]


def _on_a_new_thread(job: Callable[[], str]) -> str:
    """An executor would refuse the job once the main thread has ended."""
    outcome: Future[str] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="compat self-check")
    thread.start()
    thread.join()
    return outcome.result()


def _check(
    op: "Op[Any]", backend: str, device: torch.device, dtype: torch.dtype, variant: str
) -> str:
    _thread.calls = {}
    kernel, reference = (backends()[name].kernels[op.name] for name in (backend, REFERENCE))
    if device.index:
        getattr(torch, device.type).set_device(device.index)
    # The caller may be autograd's own thread for this device, and it is waiting for this one.
    with torch.autograd.set_multithreading_enabled(False):
        for args, placed in islice(trials(op, kernel, device, dtype, variant), _SAMPLES):
            expected = results_of_two_calls(reference.run, args)
            try:
                actual = results_of_two_calls(kernel.run, placed)
                actual |= _new_sites(placed)
                faults = list(
                    differences(actual, expected | _new_sites(args), Tolerance(op.tolerance, True))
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
        _thread.calls.clear()
        op.function(*given)
        args = _thread.calls[op.name]
        if op.variant(*args) == variant and all(map(_is_ordinary, tensors_among(args).values())):
            placed = copied_to(device, args)
            if kernel.declines is None or not list(kernel.declines(*placed)):
                yield args, placed


def _is_ordinary(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _MOST_VALUES and bool(tensor.isfinite().all())


def _new_sites(args: Sequence[Any]) -> dict[str, Tensor]:
    """A sparse kernel may have put the output's sites into its geometry."""
    for arg in args:
        if isinstance(arg, Geometry) and arg.find_out_indices:
            return {"the output's sites": arg.out_indices}
    return {}
