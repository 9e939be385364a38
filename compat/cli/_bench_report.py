"""The results of `compat bench`, as JSON and as tables."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from compat._bench.results import Contestant, ContestResult, OverheadResult
from compat.cli import _output

# Timings of the same work differ by about this much.
_NOISE = 0.05


Result = str | OverheadResult | ContestResult


@dataclass
class WorkloadResults:
    """One workload's results. Its fields are the JSON format."""

    notes: list[str] = field(default_factory=list)
    contests: list[ContestResult] = field(default_factory=list)
    overheads: list[OverheadResult] = field(default_factory=list)

    def add(self, result: Result) -> None:
        """Put a result in the list for its kind."""
        if isinstance(result, str):
            self.notes.append(result)
        elif isinstance(result, OverheadResult):
            self.overheads.append(result)
        else:
            self.contests.append(result)


@dataclass
class Report:
    """What a run has measured so far, and which titles failed. Its fields are the JSON format."""

    machine: dict[str, str]
    workloads: dict[str, WorkloadResults] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    finished: bool = False

    def as_dict(self) -> dict[str, Any]:
        """Return the report in its JSON format."""
        return asdict(self)

    def save(self, path: Path) -> None:
        """Write the report to `path` as JSON."""
        _output.save_json(self.as_dict(), path)


def show(result: Result) -> None:
    """Print one result: a note, an overhead, or a contest's table."""
    if isinstance(result, str):
        _output.say(result)
    elif isinstance(result, OverheadResult):
        _output.say(f"{result.title}: {result.microseconds_per_call:.2f} us a call")
    else:
        where = " and ".join(result.backends)
        _output.say(f"{result.title} (backend {where}, threads {result.threads})")
        figures = ["time", "time / compat's", "GFLOP/s", "peak extra memory"]
        _output.table([""], figures, map(_row, result.contestants))
        rate, peak = result.contestants[0].gflop_per_second, result.peak_gflop_per_second
        if rate and peak:
            _output.say(f"  compat reaches {rate / peak:.0%} of this CPU's {peak:.0f} GFLOP/s.\n")


def show_losses(contests: Iterable[ContestResult]) -> None:
    """Print a table of the rivals that beat compat by more than the noise, if any did."""
    rows = [
        (contest.title, rival.name, f"{rival.time_over_compat:.2f}")
        for contest in contests
        for rival in contest.contestants
        if rival.time_over_compat < 1 - _NOISE
    ]
    if rows:
        _output.table(["where compat is slower", "than"], ["time / compat's"], rows)


def _row(contestant: Contestant) -> tuple[str, ...]:
    rate, memory = contestant.gflop_per_second, contestant.peak_extra_bytes
    return (
        contestant.name,
        _output.duration(contestant.seconds),
        f"{contestant.time_over_compat:.2f}",
        "-" if rate is None else f"{rate:.1f}",
        "-" if memory is None else f"{memory / 2**20:,.1f} MiB",
    )
