"""What `compat verify` has found so far, as JSON and as text."""

import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from compat.cli import _machine, _output
from compat.cli._verify._plan import Plan
from compat.cli._verify._trials import Outcome, Result
from compat.dispatch import backends

_STATES = ("passed", "declined", "mismatch", "error")
_FAULTS = ("mismatch", "error")


# The fields of this class are the JSON format.
class _Idle(NamedTuple):
    """A kernel that ran no case. `device` is "" if it takes none of this machine's."""

    op: str
    backend: str
    device: str
    reason: str


class Report:
    """The results of a plan so far. `stopped` says why the run ended early, if it did."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.stopped = plan, ""
        # These are read first, since a dead device would not answer.
        self._machine, self._libraries = _machine.machine(), _machine.libraries()
        self._results: dict[int, list[Result]] = {}
        self._start = time.monotonic()

    def add(self, place: int, outcome: Outcome) -> None:
        """Record the outcome of the task at `place`, and stop the run if it lost the device."""
        self._results[place] = outcome.results
        if outcome.death:
            self.stopped = f"after {self.plan.tasks[place]}: {outcome.death}"

    @property
    def results(self) -> list[Result]:
        """The results so far, in the order of the plan's tasks."""
        return [result for place in sorted(self._results) for result in self._results[place]]

    @property
    def finished(self) -> bool:
        """Whether every task has run."""
        return not self.stopped and len(self._results) == len(self.plan.tasks)

    @property
    def ok(self) -> bool:
        """Whether the run finished without a fault, and every named backend ran something."""
        return self.finished and not (self._faults() or self._idle_backends())

    def as_dict(self) -> dict[str, Any]:
        """Return the report in its JSON format."""
        results = self.results
        counts = Counter(result.status for result in results)
        return {
            "machine": self._machine,
            "backends": _machine.backend_states(),
            "libraries": self._libraries,
            "ok": self.ok,
            "finished": self.finished,
            "stopped": self.stopped or None,
            "next": self._next(),
            "seconds": round(time.monotonic() - self._start, 1),
            "counts": {status: counts[status] for status in _STATES},
            "idle_backends": self._idle_backends(),
            "never_ran": [kernel._asdict() for kernel in self._idle_kernels()],
            "results": [vars(result) for result in results],
        }

    def save(self, path: Path | None, indent: int | None = 2) -> None:
        """Write the report as JSON, if there is a `path`."""
        if path is not None:
            _output.save_json(self.as_dict(), path, indent)

    def show(self) -> None:
        """Print the counts, the kernels that never ran, and each fault."""
        _output.say(", ".join(f"{part} {value}" for part, value in self._machine.items()))
        results, faults = self.results, self._faults()
        _show_counts("op", [(each.op, each) for each in results if not each.model])
        _show_counts("model", [(each.model, each) for each in results if each.model])
        alike: dict[tuple[str, str], list[str]] = {}
        for op, backend, device, reason in self._idle_kernels():
            alike.setdefault((", ".join(filter(None, [backend, device])), reason), []).append(op)
        for (where, reason), ops in alike.items():
            _output.say(f"Never ran on {where} ({reason}): {', '.join(ops)}")
        for fault in faults:
            sample = f"{fault.model}'s {fault.sample}" if fault.model else fault.sample
            where = f"{fault.op} ({sample}, {fault.dtype}) on {fault.backend}, {fault.device}"
            _output.say(f"{where}: {fault.detail}")
        for name in self._idle_backends():
            _output.say(f"The backend {name} was named, but ran nothing.")
        if self.stopped:
            _output.say(f"Stopped early: {self.stopped}")
        _output.say(f"It took {time.monotonic() - self._start:,.0f} s.")
        passed = sum(result.status == "passed" for result in results)
        _output.say(f"{passed:,} cases passed, and {len(faults):,} failed.")

    def _next(self) -> str | None:
        """Describe the first task without results: the suspect, if the process was killed."""
        waiting = (task for place, task in enumerate(self.plan.tasks) if place not in self._results)
        return next(map(str, waiting), None)

    def _faults(self) -> list[Result]:
        return [result for result in self.results if result.status in _FAULTS]

    def _idle_backends(self) -> list[str]:
        ran = {result.backend for result in self.results if result.status != "declined"}
        return [name for name in self.plan.named_backends if name not in ran]

    def _idle_kernels(self) -> list[_Idle]:
        devices: dict[tuple[str, str], dict[str, None]] = {}
        for task in self.plan.tasks:
            for backend in task.backends:
                devices.setdefault((task.op, backend), {})[task.device] = None
        ran, reasons = set(), {}
        for result in reversed(self.results):  # The first sample is the most ordinary.
            if result.status == "declined":
                reasons[result.op, result.backend, result.device] = result.detail
            else:
                ran.add((result.op, result.backend, result.device))
        idle = []
        for op, backend in self.plan.kernels:
            if (op, backend) not in devices:
                reason = backends()[backend].reason or "it takes none of the devices here"
                idle.append(_Idle(op, backend, "", reason))
            for device in devices.get((op, backend), ()):
                if (key := (op, backend, device)) not in ran:
                    idle.append(_Idle(*key, reasons.get(key, "the run did not reach it")))
        return idle


def _show_counts(heading: str, named_results: list[tuple[str, Result]]) -> None:
    counts: dict[tuple[str, ...], Counter[str]] = {}
    for name, result in named_results:
        counts.setdefault((name, result.backend, result.device), Counter())[result.status] += 1
    rows = [
        (*key, *[str(count[status] or "") for status in _STATES]) for key, count in counts.items()
    ]
    if rows:
        _output.table([heading, "backend", "device"], _STATES, rows)
