"""Lists what `compat verify` is to run."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch

import compat
from compat._base.user_errors import CommandError
from compat._bench.models import MODELS
from compat._ops import all_ops
from compat._ops._parity_cases import all_cases
from compat.dispatch import backends
from compat.dispatch._registry import PLAIN_TORCH, REFERENCE


@dataclass(frozen=True)
class Task:
    """Cases that go to one process, since they share a compiled kernel or the expected values.

    With a `model`, the sample is one of its layers. A backend that is `spare` runs it only if
    those before it declined.
    """

    op: str
    samples: tuple[str, ...]
    backends: tuple[str, ...]
    device: str
    dtype: torch.dtype
    model: str = ""
    spare: tuple[str, ...] = ()

    def __str__(self) -> str:
        layer = f"{self.model}'s {self.samples[0]}, " if self.model else ""
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.op} ({layer}{dtype}) on {' or '.join(self.backends)}, {self.device}"


@dataclass(frozen=True)
class Plan:
    """The tasks of a run, and the (op, backend) `kernels` asked for, even those that cannot run."""

    tasks: list[Task]
    kernels: list[tuple[str, str]]
    named_backends: list[str]


def make(ops: list[str] | None, named: list[str] | None, models: list[str] | None) -> Plan:
    """Return the plan for these ops, `named` backends and models.

    Without `ops` or `named` it takes them all. Without `models` it takes all on an accelerator, and
    none on a CPU.
    """
    _require_known("op", ops, all_ops())
    _require_known("backend", named, backends())
    _require_known("model", models, [*MODELS, "all", "none"])
    kernels = [
        (op, name)
        for name, backend in backends().items()
        if (name in named if named else backend.available and backend.has_devices)
        for op in sorted(backend.kernels)
        if op in (ops or all_ops())
    ]
    usable = [(op, name) for op, name in kernels if backends()[name].available]
    device, forced = compat.device(), bool(named)
    tasks = [
        task
        for place in dict.fromkeys([device, torch.device("cpu")])
        for task in _sample_tasks(set(usable), place, forced)
    ]
    if not tasks:
        raise CommandError("no such kernel can run here; `compat info` says why")
    models = models or ["none" if device.type == "cpu" else "all"]
    # They come last, since a large call is the likeliest to bring a device down.
    for model in MODELS:
        if model in models or "all" in models:
            tasks += _layer_tasks(model, usable, device, forced)
    return Plan(tasks, kernels, list(dict.fromkeys(named or ())))


def _require_known(kind: str, chosen: Sequence[str] | None, known: Collection[str]) -> None:
    for name in chosen or ():
        if name not in known:
            raise CommandError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")


def _sample_tasks(
    kernels: Collection[tuple[str, str]], device: torch.device, forced: bool
) -> Iterator[Task]:
    samples: dict[tuple[str, str, torch.dtype], list[str]] = {}
    for case in all_cases(device, forced):
        if (case.op.name, case.backend) in kernels:
            samples.setdefault((case.op.name, case.backend, case.dtype), []).append(case.sample)
    for (op, backend, dtype), names in samples.items():
        yield Task(op, tuple(names), (backend,), str(device), dtype)


def _layer_tasks(
    model: str, kernels: Sequence[tuple[str, str]], device: torch.device, forced: bool
) -> Iterator[Task]:
    spare = () if forced else PLAIN_TORCH
    for name, layer in MODELS[model].layers.items():
        takers = tuple(
            backend
            for op, backend in kernels
            if op == layer.op
            and backends()[backend].serves(device.type, forced)
            and (backend, device.type) != (REFERENCE, "cpu")
        )
        if not takers:
            continue
        for dtype in MODELS[model].dtypes:
            yield Task(layer.op, (name,), takers, str(device), dtype, model, spare)
