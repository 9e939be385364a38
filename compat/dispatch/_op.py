"""An op, and the choice of its kernel."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Generic, TypeVar, cast

import torch
from torch.autograd import profiler

from compat._base.compiling import hidden_from_dynamo, outside_the_graph
from compat._base.exporting import exported_op, is_exporting_to_onnx, is_traced_in_vain, untraced
from compat._base.torch_private import is_profiling, tree_map_only
from compat.backends import Backend
from compat.dispatch import _shadow
from compat.dispatch._autocast import autocast_is_on
from compat.dispatch._bound_kernel import BoundKernel, bound_kernel
from compat.dispatch._checking import check_thread, self_check
from compat.dispatch._checking.samples import SampleKind, kind_of
from compat.dispatch._definition import Definition
from compat.dispatch._errors import BackendError, FallbackWarning
from compat.dispatch._flops import counted, is_counting
from compat.dispatch._form import Form
from compat.dispatch._policy import (
    forced_backend,
    may_decline,
    require_available,
    self_checking,
    strict_mode,
)
from compat.dispatch._registry import ONNX, PLAIN_TORCH, PORTABLE, REFERENCE, backends
from compat.dispatch._trace import describe, record, tracing

_Result = TypeVar("_Result")


_ops: dict[str, "Op[Any]"] = {}
_warned: set[tuple[str, str]] = set()
# Marks a candidate's second turn, which comes just before plain torch.
_IF_IT_GAVE_WAY = "it has had its turn"


def registered_ops() -> dict[str, "Op[Any]"]:
    """Return the ops whose definitions have been imported, by name."""
    return dict(sorted(_ops.items()))


class Op(Definition, Generic[_Result]):
    """One backend-neutral operation. Its definition checks the inputs, then calls `dispatch`."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        self._kernels: dict[str, BoundKernel] = {}
        _ops[name] = self

    def load_early_libraries(self) -> None:
        """Load those of its kernels' libraries that change torch, before the program runs on."""
        if forced_backend.value in PLAIN_TORCH:
            return
        for backend in backends().values():
            library = backend.kernels[self.name].needs if self.name in backend.kernels else None
            if library is not None and library.loads_early and backend.available:
                library.load()

    def dispatch(self, *args: Any, guard: Callable[..., _Result] | None = None) -> _Result:
        """Run the best kernel for `args`, with autocast off. The first one gives the device.

        With a `guard`, the indices are unchecked. Unless the best kernel checks them itself,
        `guard(dispatch, *args)` makes them safe and dispatches again.
        """
        if is_exporting_to_onnx():
            return self._export(args)
        if self.work is not None and is_counting():
            uncounted = partial(self.dispatch, guard=guard)
            return cast("_Result", counted(self.name, uncounted, args, self.work))
        if is_traced_in_vain():
            return self._dispatch_unseen(args, guard)
        if guard is not None and (check_thread.running.value or _shadow.shadowing.value):
            return guard(self.dispatch, *args)
        if check_thread.running.value and check_thread.owns_this_thread():
            result: _Result = check_thread.intercept(self.name, args)
            return result
        device_type = args[0].device.type
        backend, declined = self.select(*args, unchecked=guard is not None, on=device_type)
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
        if not torch.compiler.is_compiling() and is_profiling():
            with profiler.record_function(f"compat::{self.name}[{backend}]"):
                return self._run(backend, device_type, args)
        return self._run(backend, device_type, args)

    def _dispatch_unseen(
        self, args: tuple[Any, ...], guard: Callable[..., _Result] | None
    ) -> _Result:
        """Hide a kernel from the exporter, which fails on one autograd function inside another."""
        with untraced():
            result = self.dispatch(*args, guard=guard)
        # The tracer wants to have seen each result.
        seen: _Result = tree_map_only(torch.Tensor, torch.Tensor.clone, result)
        return seen

    def _export(self, args: tuple[Any, ...]) -> _Result:
        """Put the op into the model that is being exported, whatever its device or the policy."""
        backend = backends()[ONNX]
        reason = backend.reason if self.name in backend.kernels else "it has no graph"
        with untraced():
            reason = reason or bound_kernel(self.name, ONNX).refusal(*args)
        if reason:
            raise BackendError(f"{self.name} cannot be exported to ONNX: {reason}")
        if tracing.value:
            record(self.name, ONNX, {})
        exported_op.set(self.name)
        result: _Result = bound_kernel(self.name, ONNX).run(*args)
        return result

    def _run(self, backend: str, device_type: str, args: tuple[Any, ...]) -> _Result:
        run: Callable[..., _Result] = self._kernels[backend].run
        if _shadow.shadowing.value:
            run = partial(_shadow.run_beside_reference, self, backend)
        if autocast_is_on(device_type):
            with torch.autocast(device_type, enabled=False):
                return run(*args)
        return run(*args)

    def select(
        self, *args: Any, unchecked: bool = False, on: str = ""
    ) -> tuple[str | None, dict[str, str]]:
        """Return the backend that would run `args`, if any, and why preferred ones would not.

        `on` is the type of their device, where the caller has it, since torch is slow to name it.
        """
        declined: dict[str, str] = {}
        gave_way: tuple[str, ...] = ()
        device_type = on or args[0].device.type
        for backend, reason in _candidates(self.name, device_type, forced_backend.value):
            kernel = self._kernels[backend]
            if reason == _IF_IT_GAVE_WAY:
                if backend not in gave_way:
                    continue
                reason = ""
                del declined[backend]
            elif not reason and kernel.gives_way is not None and backend != forced_backend.value:
                reason = ", ".join(list(kernel.gives_way(*args)))
                gave_way += (backend,) if reason else ()
            if unchecked and not reason and not kernel.checks_indices:
                break
            if not reason and kernel.may_refuse:
                reason = kernel.refusal(*args)
            if (
                not reason
                and backend not in PLAIN_TORCH
                and device_type not in ("cpu", "meta")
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
        return _fault_on_samples(self.name, backend, self_check.faults_found.value, *kind)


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


_fault_on_this_call = hidden_from_dynamo(self_check.fault)


@outside_the_graph
def _fault_on_samples(
    op: str, backend: str, faults_found: int, device_type: str, index: int | None, *others: Any
) -> str:
    """Check a kernel on samples. `faults_found` is there so that compiled code depends on it."""
    device = torch.device(device_type if index is None else f"{device_type}:{index}")
    return self_check.fault_on_samples(_ops[op], backend, SampleKind(device, *others))


@outside_the_graph
def _candidates(op: str, device_type: str, forced: str | None) -> tuple[tuple[str, str], ...]:
    # Dynamo looks through `cache`, so the mark needs a function of its own.
    return _find_candidates(op, device_type, forced)


@cache
def _find_candidates(op: str, device_type: str, forced: str | None) -> tuple[tuple[str, str], ...]:
    """List the backends to try in turn, each with what rules it out for any arguments, or ""."""
    offers = {name: backend for name, backend in backends().items() if op in backend.kernels}
    _ops[op]._kernels.update({name: bound_kernel(op, name) for name in offers})
    if forced is not None:
        require_available(forced)
    if forced == PORTABLE:  # It has only the kernels that improve on the reference.
        return tuple((name, "") for name in PLAIN_TORCH if name in offers)
    if forced in offers:
        if not offers[forced].serves(device_type, forced=True):
            return ((forced, f"it does not take {device_type} tensors"),)
        return ((forced, _why_unusable(offers[forced], op)),)
    here = {name: backend for name, backend in offers.items() if backend.serves(device_type)}
    turns = [(name, _why_unusable(backend, op)) for name, backend in here.items()]
    again = [(name, _IF_IT_GAVE_WAY) for name in here if here[name].kernels[op].stands_by]
    plain = next((at for at, name in enumerate(here) if name in PLAIN_TORCH), len(here))
    return (*turns[:plain], *again, *turns[plain:])


def _why_unusable(backend: Backend, op: str) -> str:
    library = backend.kernels[op].needs
    if backend.reason:  # It may list every library that was tried, where only this one matters.
        return (library and library._known_reason) or backend.reason
    if library and library.reason:
        return library.reason
    return _ops[op]._kernels[backend.name].fault
