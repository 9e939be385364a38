"""An op, and the choice of its kernel."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch.autograd import profiler

from compat._base.custom_ops import hidden_from_dynamo, outside_the_graph
from compat.backends import Backend, Kernel
from compat.dispatch import _checking, _shadow
from compat.dispatch._autocast import autocast_is_on
from compat.dispatch._checking import check_thread
from compat.dispatch._checking.form import Form
from compat.dispatch._checking.samples import SampleKind, kind_of
from compat.dispatch._errors import BackendError, FallbackWarning
from compat.dispatch._policy import (
    forced_backend,
    may_decline,
    require_available,
    self_checking,
    strict_mode,
)
from compat.dispatch._registry import PLAIN_TORCH, PORTABLE, REFERENCE, backends
from compat.dispatch._samples import Samples
from compat.dispatch._trace import describe, record, tracing

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_ops: dict[str, "Op[Any]"] = {}
_warned: set[tuple[str, str]] = set()


def registered_ops() -> dict[str, "Op[Any]"]:
    """The ops whose definitions have been imported, by name."""
    return dict(sorted(_ops.items()))


class Op(Generic[_Result]):
    """One backend-neutral operation. Its definition checks the inputs, then calls `dispatch`."""

    function: Callable[..., Any]
    samples: Samples
    dtypes: tuple[torch.dtype, ...]
    tolerance: float
    variant: Callable[..., str]

    def __init__(self, name: str, form: Form) -> None:
        self.name, self.form = name, form
        self._kernels: dict[str, Kernel] = {}
        _ops[name] = self

    def define(
        self,
        samples: Samples,
        *,
        dtypes: Sequence[torch.dtype] = FLOAT_DTYPES,
        tolerance: float = 16,
        variant: Callable[..., str] = lambda *args: "",
    ) -> Callable[[_Function], _Function]:
        """Make the decorated function this op's definition.

        Besides one rounding to its dtype, a result may be off by `tolerance` epsilons of the
        working precision (float32, or float64 for float64), relative to its largest value.
        `variant` says, from a kernel's arguments, which samples can stand for the call.
        """

        def register(function: _Function) -> _Function:
            self.function, self.samples = function, samples
            self.dtypes, self.tolerance = tuple(dtypes), tolerance
            self.variant = variant
            return function

        return register

    def announce(self) -> None:
        """Say that calls will come, so that a library which must load early can."""
        for backend in backends().values():
            library = backend.kernels[self.name].needs if self.name in backend.kernels else None
            wanted = forced_backend.value not in PLAIN_TORCH
            if library is not None and library.loads_early and wanted and backend.available:
                library.load()

    def dispatch(self, *args: Any, guard: Callable[..., _Result] | None = None) -> _Result:
        """Run the best kernel for `args`, with autocast off. The first one gives the device.

        With a `guard`, the indices are unchecked. Unless the best kernel checks them itself,
        `guard(dispatch, *args)` makes them safe and dispatches again.
        """
        if guard is not None and (check_thread.running.value or _shadow.shadowing.value):
            return guard(self.dispatch, *args)
        if check_thread.running.value and check_thread.owns_this_thread():
            result: _Result = check_thread.intercept(self.name, args)
            return result
        device_type = args[0].device.type
        backend, declined = self.select(*args, unchecked=guard is not None)
        if backend is None and guard is not None:
            return guard(self.dispatch, *args)
        if backend is None and may_decline.value:
            backend = REFERENCE
        if backend is None:
            reasons = describe(declined)
            raise BackendError(f"{self.name} cannot run on the chosen backend. {reasons}")
        if backend in PLAIN_TORCH and forced_backend.value not in PLAIN_TORCH:
            _fall_back(self.name, backend, device_type, declined)
        if tracing.value:
            record(self.name, backend, declined)
        if not torch.compiler.is_compiling() and profiler._is_profiler_enabled:
            with profiler.record_function(f"compat::{self.name}[{backend}]"):
                return self._run(backend, device_type, args)
        return self._run(backend, device_type, args)

    def _run(self, backend: str, device_type: str, args: tuple[Any, ...]) -> _Result:
        run: Callable[..., _Result] = self._kernels[backend].run
        if _shadow.shadowing.value:
            run = partial(_shadow.run_beside_reference, self.name, backend)
        if autocast_is_on(device_type):
            with torch.autocast(device_type, enabled=False):
                return run(*args)
        return run(*args)

    def select(self, *args: Any, unchecked: bool = False) -> tuple[str | None, dict[str, str]]:
        """The backend that would run `args`, if any, and why each preferred one would not."""
        declined: dict[str, str] = {}
        device = args[0].device
        for backend, reason in _candidates(self.name, device.type, forced_backend.value):
            kernel = self._kernels[backend]
            if unchecked and not reason and not kernel.checks_indices:
                break
            if not reason and kernel.gives_way is not None and backend != forced_backend.value:
                reason = ", ".join(list(kernel.gives_way(*args)))
            if not reason and kernel.declines is not None:
                reason = ", ".join(list(kernel.declines(*args)))
            if (
                not reason
                and backend not in PLAIN_TORCH
                and device.type not in ("cpu", "meta")
                and self_checking.value
            ):
                reason = self._fault(backend, args)
            if not reason:
                return backend, declined
            declined[backend] = reason
        return None, declined

    def _fault(self, backend: str, args: tuple[Any, ...]) -> str:
        if not torch.compiler.is_compiling():
            reason: str = _fault_on_this_call(self, backend, args)
            return reason
        device, dtype, variant, trains = kind_of(self, args)
        kind = device.type, device.index, dtype, variant, trains
        return _fault_on_samples(self.name, backend, _checking.faults_found.value, *kind)


def _fall_back(op: str, backend: str, device_type: str, declined: dict[str, str]) -> None:
    if strict_mode.value:
        raise BackendError(f"strict mode: {_fallback_message(op, backend, device_type, declined)}")
    if device_type not in ("cpu", "meta"):
        _warn_once(op, device_type, _fallback_message(op, backend, device_type, declined))


def _fallback_message(op: str, backend: str, device_type: str, declined: dict[str, str]) -> str:
    reasons = describe(declined) or "no other backend has it for this device"
    return f"{op} on {device_type} falls back to the {backend} backend ({reasons})"


@outside_the_graph
def _warn_once(op: str, device_type: str, message: str) -> None:
    if (op, device_type) not in _warned:
        _warned.add((op, device_type))
        warnings.warn(message, FallbackWarning, stacklevel=2)


_fault_on_this_call = hidden_from_dynamo(_checking.fault)


@outside_the_graph
def _fault_on_samples(
    op: str, backend: str, faults_found: int, device_type: str, index: int | None, *others: Any
) -> str:
    """`faults_found` is only there to be read, so that compiled code depends on it."""
    device = torch.device(device_type if index is None else f"{device_type}:{index}")
    return _checking.fault_on_samples(_ops[op], backend, SampleKind(device, *others))


@outside_the_graph
def _candidates(op: str, device_type: str, forced: str | None) -> tuple[tuple[str, str], ...]:
    # Dynamo looks through `cache`, so the mark needs a function of its own.
    return _find_candidates(op, device_type, forced)


@cache
def _find_candidates(op: str, device_type: str, forced: str | None) -> tuple[tuple[str, str], ...]:
    """The backends to try in turn, each with what rules it out for any arguments, or ""."""
    offers = {name: backend for name, backend in backends().items() if op in backend.kernels}
    _ops[op]._kernels.update({name: backend.kernels[op] for name, backend in offers.items()})
    if forced is not None:
        require_available(forced)
    if forced == PORTABLE:  # It has only the kernels that improve on the reference.
        return tuple((name, "") for name in PLAIN_TORCH if name in offers)
    if forced in offers:
        if not offers[forced].serves(device_type, forced=True):
            return ((forced, f"it does not take {device_type} tensors"),)
        return ((forced, _absence(offers[forced], op)),)
    return tuple(
        (name, _absence(backend, op))
        for name, backend in offers.items()
        if backend.serves(device_type)
    )


def _absence(backend: Backend, op: str) -> str:
    library = backend.kernels[op].needs
    return backend.reason or (library and library.reason) or ""
