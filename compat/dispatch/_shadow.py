"""Runs each call a second time on the reference, on the CPU, and records where the two differ."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat._base.structure import Structure
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._checking import check_thread, stored_call
from compat.dispatch._checking.compare import (
    REAL_CALL_EPSILONS,
    Difference,
    Tolerance,
    can_be_repeated,
    copied_to,
    findings,
    measured_differences,
    named_outputs,
    outputs_and_gradients,
    tolerance_for,
)
from compat.dispatch._checking.stored_call import StoredCall
from compat.dispatch._contract import contract_of, device_of
from compat.dispatch._definition import Definition
from compat.dispatch._errors import BackendError
from compat.dispatch._policy import Setting, require_available
from compat.dispatch._registry import REFERENCE, backends, run_reference
from compat.dispatch._table import as_table

_MOST_FILES = 20


@dataclass(frozen=True)
class Mismatch:
    """A call whose outputs or gradients differ from the reference's.

    Attributes:
        op: The op's name.
        backend: The backend that ran the call.
        max_error: The largest absolute error, or infinity for a NaN or another shape.
        call_site: The file and line that made the call.
        detail: Which outputs or gradients differ, and by how much.
        file: The saved inputs, for `compat.replay`, if they were saved.
        save_error: Why they could not be saved, such as a full disk.
    """

    op: str
    backend: str
    max_error: float
    call_site: str
    detail: str
    file: Path | None = None
    save_error: str | None = None


@dataclass(eq=False)
class Shadow:
    """A report of what `compat.shadow()` found, which prints as a table.

    Attributes:
        mismatches: The calls that differ from the reference, in order.
        calls_checked: How many calls were compared.
        calls_skipped: How many could not be repeated, such as those with dropout or under
            `torch.func`.
    """

    mismatches: list[Mismatch] = field(default_factory=list)
    calls_checked: int = 0
    calls_skipped: int = 0

    def __str__(self) -> str:
        summary = f"{len(self.mismatches):,} of {self.calls_checked:,} calls differ"
        skipped = f", and {self.calls_skipped:,} could not be checked" if self.calls_skipped else ""
        alike: dict[tuple[str, str, str], list[Mismatch]] = {}
        for each in self.mismatches:
            alike.setdefault((each.op, each.backend, each.call_site), []).append(each)
        rows = [
            (*key, str(len(found)), found[0].detail, _saved_as(found[0]))
            for key, found in alike.items()
        ]
        headings = ["op", "backend", "call site", "calls", "first difference", "saved as"]
        table = f"\n{as_table(headings, rows, figure='calls')}" if rows else ""
        return f"{summary} from the reference{skipped}.{table}"


@dataclass(eq=False)
class _Watch:
    report: Shadow
    folder: Path | None
    tolerance: float | None
    saved: set[tuple[str, str, str]] = field(default_factory=set)

    def add(self, call: StoredCall, found: list[Difference]) -> None:
        self.report.calls_checked += 1
        if found:
            self.report.mismatches.append(self._with_file(_mismatch(call, found, None), call))

    def _with_file(self, mismatch: Mismatch, call: StoredCall) -> Mismatch:
        """Save the first call of each site. A failure to do so must not end the user's run."""
        key = call.op, call.backend, call.call_site
        if self.folder is None or key in self.saved or len(self.saved) >= _MOST_FILES:
            return mismatch
        self.saved.add(key)
        try:
            file = stored_call.save(call._replace(tolerance=self.tolerance), self.folder)
        except OSError as error:
            return replace(mismatch, save_error=str(error.strerror or error).lower())
        return replace(mismatch, file=file)


shadowing = Setting(False)
_watches: list[_Watch] = []


@contextmanager
def shadow(
    *, save_to: str | os.PathLike[str] | None = None, tolerance: float | None = None
) -> Iterator[Shadow]:
    """Inside a `with` block, compare every call and its gradients with the reference on the CPU.

    The block is given a `Shadow`, which fills as the program goes on with the kernels' results.

    Args:
        save_to: A folder for the inputs of the first mismatch at each call site, for up to 20
            sites. `compat.replay` runs such a file again.
        tolerance: The error allowed, as a share of a result's largest value. By default it follows
            the kernel and the dtype.
    """
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and under 1, not {tolerance!r}")
    watch = _Watch(Shadow(), None if save_to is None else Path(save_to).absolute(), tolerance)
    if watch.folder:
        _make_folder(watch.folder)
    _watches.append(watch)
    try:
        with shadowing.override(True):
            yield watch.report
    finally:
        _watches.remove(watch)


def replay(file: str | os.PathLike[str]) -> Mismatch | None:
    """Run a call that `shadow` saved on its backend again, and return what still differs.

    The result is `None` if the kernel now agrees with the reference.

    Raises:
        BackendError: If that backend cannot run the call here.
        ValueError: If the file is not such a call, or comes from a newer release.
    """
    call = stored_call.load(file)
    require_available(call.backend)
    if call.op not in backends()[call.backend].kernels:
        raise BackendError(f"backend {call.backend!r} has no kernel for {call.op}")
    kernel = bound_kernel(call.op, call.backend)
    if kernel.needs and kernel.needs.reason:
        raise BackendError(kernel.needs.reason)
    call = call._replace(args=contract_of(call.op).completed(call.args))

    def both() -> list[Difference]:
        placed = copied_to(call.device, call.args)
        if reasons := kernel.refusal(*placed):
            raise BackendError(f"{call.backend} declines this call: {reasons}")
        actual = outputs_and_gradients(kernel.run, placed) | findings(placed)
        allowed = tolerance_for(call.op, call.backend, placed, REAL_CALL_EPSILONS)
        return _differences(actual, _on_reference(call), allowed, call.tolerance)

    found = check_thread.run(both, torch.device(call.device))
    return _mismatch(call, found, Path(file)) if found else None


def _run_beside_reference(definition: Definition, backend: str, *args: Any) -> Any:
    op, args = definition.name, definition.out_of_place(args)
    run, device = bound_kernel(op, backend).run, device_of(args)
    watches, result = tuple(_watches), run(*args)
    if backend == REFERENCE and device.type == "cpu":
        return result
    # A function among the arguments talks to other processes, which would not answer twice.
    would_differ = any(map(callable, args)) or definition.draws(args)
    if not can_be_repeated(args) or device.type == "meta" or would_differ:
        for watch in watches:
            watch.report.calls_skipped += 1
        return result
    # Copies are made here, since this thread's stream holds the work.
    given = args if torch.is_grad_enabled() else [_detached(arg) for arg in args]
    with torch.inference_mode(False):
        copies = tuple(map(_unsolved, copied_to("cpu", given)))
    call = StoredCall(op, backend, str(device), _call_site(), None, copies)
    results = named_outputs(result) | findings(args)
    actual = {name: value.detach().cpu() for name, value in results.items()}
    allowed = tolerance_for(op, backend, args, REAL_CALL_EPSILONS)

    def compare() -> None:
        expected = _on_reference(call)
        # The user's graph is not ours to run, so the gradients come from a call of our own.
        needed = any(name.startswith("gradient") for name in expected)
        again = outputs_and_gradients(run, copied_to(device, copies)) if needed else {}
        expected = {name: expected[name] for name in expected if name in again | actual}
        for watch in watches:
            watch.add(call, _differences(again | actual, expected, allowed, watch.tolerance))

    check_thread.run(compare, device)
    return result


run_beside_reference = hidden_from_dynamo(_run_beside_reference)


def _make_folder(folder: Path) -> None:
    """Make a folder now, so that a wrong path fails at once. A full disk may have room later."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise


def _saved_as(mismatch: Mismatch) -> str:
    return f"not saved: {mismatch.save_error}" if mismatch.save_error else str(mismatch.file or "")


def _detached(arg: Any) -> Any:
    return arg.detach() if isinstance(arg, Tensor) else arg


def _unsolved(arg: Any) -> Any:
    return arg._unsolved(run_reference) if isinstance(arg, Structure) else arg


def _on_reference(call: StoredCall) -> dict[str, Tensor]:
    args = copied_to("cpu", call.args)
    return outputs_and_gradients(partial(run_reference, call.op), args) | findings(args)


def _differences(
    actual: dict[str, Tensor], expected: dict[str, Tensor], allowed: Tolerance, share: float | None
) -> list[Difference]:
    tolerance = allowed._replace(share=share, rounded_twice=True)
    return list(measured_differences(actual, expected, tolerance))


def _mismatch(call: StoredCall, found: list[Difference], file: Path | None) -> Mismatch:
    error, detail = max(found).max_error, "; ".join(each.detail for each in found)
    return Mismatch(call.op, call.backend, error, call.call_site, detail, file)


def _call_site() -> str:
    """Return the nearest calling line outside compat and torch."""
    frame, inner = sys._getframe(), ("compat", "torch", "functools", "contextlib")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in inner:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
