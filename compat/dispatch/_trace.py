"""Records which kernel ran each call."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat.dispatch._policy import Setting
from compat.dispatch._table import as_table


@dataclass(frozen=True)
class Call:
    """A record of one call of an op.

    Attributes:
        op: The op's name.
        backend: The backend that ran it.
        declined: The reason of each preferred backend that did not, by that backend's name.
    """

    op: str
    backend: str
    declined: dict[str, str]


@dataclass(eq=False)
class Trace:
    """A list of the `calls` made inside `compat.trace()`, in order, which prints as a table."""

    calls: list[Call] = field(default_factory=list)

    def __str__(self) -> str:
        tally = Tally()
        for call in self.calls:
            tally.add(call)
        return str(tally)


@dataclass(eq=False)
class Tally:
    """A trace that keeps only counts, so that it stays small through a whole run."""

    counts: Counter[tuple[str, str, str]] = field(default_factory=Counter)

    def add(self, call: Call) -> None:
        """Count one call."""
        self.counts[call.op, call.backend, describe(call.declined)] += 1

    def __str__(self) -> str:
        rows = [(op, backend, str(n), why) for (op, backend, why), n in self.counts.items()]
        return as_table(["op", "backend", "calls", "declined"], rows, figure="calls")


tracing = Setting(False)
_listeners: list[Callable[[Call], None]] = []


@contextmanager
def trace() -> Iterator[Trace]:
    """Inside a `with` block, record which backend runs each call of an op, and why.

    The block is given a `Trace`. It sees the calls of every thread of the process.
    """
    recording = Trace()
    with _listening(lambda call: recording.calls.append(call)):
        yield recording


@contextmanager
def tally() -> Iterator[Tally]:
    """Count calls inside a `with` block, as `trace` records them."""
    counting = Tally()
    with _listening(counting.add):
        yield counting


@contextmanager
def _listening(listener: Callable[[Call], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        with tracing.override(True):
            yield
    finally:
        _listeners.remove(listener)


def describe(declined: dict[str, str]) -> str:
    """Join the backends' reasons into one line."""
    return "; ".join([f"{backend}: {reason}" for backend, reason in declined.items()])


def record(op: str, backend: str, declined: dict[str, str]) -> None:
    """Pass a call to every open trace. A compiled graph does so each time that it runs."""
    if not torch.compiler.is_compiling() or is_exporting_to_onnx():
        _append(Call(op, backend, declined))
    else:
        fields = _SEPARATOR.join([op, backend, *declined, *declined.values()])
        torch.ops.npu_compat.record_call(_anchor, fields)


def _append(call: Call) -> None:
    for listener in tuple(_listeners):
        listener(call)


def _record_from_graph(anchor: Tensor, fields: str) -> None:
    op, backend, *rest = fields.split(_SEPARATOR)
    half = len(rest) // 2
    _append(Call(op, backend, dict(zip(rest[:half], rest[half:], strict=True))))


# Compiled code records through an op. It claims to write to the anchor, or it would be dropped.
_SEPARATOR = "\x1f"
with torch.inference_mode(False):
    _anchor = torch.zeros(1, device="cpu")
torch.library.define("npu_compat::record_call", "(Tensor(a!) anchor, str fields) -> ()")
torch.library.impl("npu_compat::record_call", "default", _record_from_graph)
torch.library.register_fake("npu_compat::record_call", lambda anchor, fields: None)
