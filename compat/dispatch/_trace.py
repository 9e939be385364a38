"""Records which kernel ran each call."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compat.dispatch._policy import Setting


@dataclass(frozen=True)
class Call:
    """One call of an op, and why each preferred backend did not take it."""

    op: str
    backend: str
    declined: dict[str, str]


@dataclass(eq=False)
class Trace:
    """The calls made inside `compat.trace()`, in order. Prints as a table."""

    calls: list[Call] = field(default_factory=list)

    def __str__(self) -> str:
        from rich.console import Console
        from rich.table import Column, Table

        table = Table("op", "backend", Column("calls", justify="right"), "declined", box=None)
        counts = Counter((call.op, call.backend, describe(call.declined)) for call in self.calls)
        for (op, backend, declined), count in counts.items():
            table.add_row(op, backend, str(count), declined)
        text = io.StringIO()
        Console(
            file=text,
            width=10_000,
            markup=False,
            emoji=False,
            color_system=None,
            force_jupyter=False,
        ).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


tracing = Setting(False)
_open_traces: list[Trace] = []


@contextmanager
def trace() -> Iterator[Trace]:
    """Record every dispatched call in the process, on any thread."""
    recording = Trace()
    _open_traces.append(recording)
    try:
        with tracing.override(True):
            yield recording
    finally:
        _open_traces.remove(recording)


def describe(declined: dict[str, str]) -> str:
    return "; ".join([f"{backend}: {reason}" for backend, reason in declined.items()])


def record(op: str, backend: str, declined: dict[str, str]) -> None:
    if not torch.compiler.is_compiling():
        _append(Call(op, backend, declined))
    else:
        fields = _SEPARATOR.join([op, backend, *declined, *declined.values()])
        torch.ops.npu_compat.record_call(_anchor, fields)


def _append(call: Call) -> None:
    for recording in tuple(_open_traces):
        recording.calls.append(call)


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
