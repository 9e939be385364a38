import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, field
from functools import partial
from statistics import median

import torch

import compat
from compat.cli import _machine, _measure, _output, _workloads
from compat.cli._cases import Contest, Options, Overhead, Run
from compat.cli._errors import CommandError, summarise
from compat.cli._lidar.voxels import load_scan


# The fields of these classes are the JSON format.
@dataclass
class _Contestant:
    name: str
    seconds: float
    all_seconds: list[float]
    time_over_compat: float
    gflop_per_second: float | None
    peak_extra_bytes: int | None


@dataclass
class _ContestResult:
    title: str
    backends: list[str]
    threads: int
    flop: int | None
    peak_gflop_per_second: float | None
    contestants: list[_Contestant]


@dataclass
class _OverheadResult:
    title: str
    microseconds_per_call: float


@dataclass
class _Report:
    notes: list[str] = field(default_factory=list)
    contests: list[_ContestResult] = field(default_factory=list)
    overheads: list[_OverheadResult] = field(default_factory=list)


def run(arguments: Namespace) -> None:
    try:
        with redirect_stdout(sys.stderr):  # Whatever a peer prints must stay out of the JSON.
            options = Options(load_scan(arguments.scan, arguments.columns), arguments.scale)
            reports = {
                name: _run_workload(name, options, arguments.repeats, arguments.threads)
                for name in dict.fromkeys(arguments.workloads or _workloads.names())
            }
    except compat.BackendError as error:
        raise CommandError(error) from error
    if arguments.json:
        workloads = {name: asdict(report) for name, report in reports.items()}
        _output.print_json({"machine": _machine.machine(), "workloads": workloads})
        return
    _machine.say_machine()
    for report in reports.values():
        _print(report)
    _output.say(f"Times are medians of interleaved runs ({arguments.repeats} each).")


def _run_workload(name: str, options: Options, repeats: int, threads: int | None) -> _Report:
    report = _Report()
    for item in _workloads.items(name, "bench", options):
        if isinstance(item, str):
            report.notes.append(item)
        elif isinstance(item, Overhead):
            report.overheads.append(_measure_overhead(item, repeats))
        else:
            with _measure.threads(threads or item.threads):
                report.contests.append(_hold(item, repeats, report.notes))
    return report


def _hold(contest: Contest, repeats: int, notes: list[str]) -> _ContestResult:
    device = compat.device()
    with compat.trace() as trace:
        contest.compat()
    runs = {"compat": contest.compat}
    for name, peer in _output.progress(list(contest.peers.items()), f"{contest.title}: warm-up"):
        try:
            peer()
        except Exception as error:  # A broken install can raise anything.
            notes.append(f"{name} is left out of {contest.title}: {summarise(error)}")
        else:
            runs[name] = peer
    times = _measure.interleaved_seconds(contest.title, runs, repeats, device)
    contestants = [
        _Contestant(
            name,
            seconds=median(times[name]),
            all_seconds=times[name],
            time_over_compat=median(times[name]) / median(times["compat"]),
            gflop_per_second=contest.flop / median(times[name]) / 1e9 if contest.flop else None,
            peak_extra_bytes=_measure.peak_extra_bytes(runs[name], device),
        )
        for name in _output.progress(list(runs), f"{contest.title}: memory")
    ]
    used = sorted({call.backend for call in trace.calls})
    peak = _measure.peak_gflop_per_second(device) if contest.flop else None
    threads = torch.get_num_threads()
    return _ContestResult(contest.title, used, threads, contest.flop, peak, contestants)


def _measure_overhead(overhead: Overhead, repeats: int) -> _OverheadResult:
    def loop(call: Run) -> None:
        for _ in range(overhead.calls):
            call()

    runs = {"wrapped": partial(loop, overhead.wrapped), "bare": partial(loop, overhead.bare)}
    times = _measure.interleaved_seconds(overhead.title, runs, repeats, compat.device())
    extra = median(times["wrapped"]) - median(times["bare"])
    return _OverheadResult(overhead.title, extra / overhead.calls * 1e6)


def _print(report: _Report) -> None:
    _output.say("\n".join(["", *report.notes]))
    for overhead in report.overheads:
        _output.say(f"{overhead.title}: {overhead.microseconds_per_call:.2f} us a call")
    for contest in report.contests:
        where = " and ".join(contest.backends)
        _output.say(f"{contest.title} (backend {where}, threads {contest.threads})")
        figures = ["time", "time / compat's", "GFLOP/s", "peak extra memory"]
        _output.table([""], figures, map(_row, contest.contestants))
        rate, peak = contest.contestants[0].gflop_per_second, contest.peak_gflop_per_second
        if rate and peak:
            _output.say(f"  compat reaches {rate / peak:.0%} of this CPU's {peak:.0f} GFLOP/s.\n")


def _row(contestant: _Contestant) -> tuple[str, ...]:
    rate, memory = contestant.gflop_per_second, contestant.peak_extra_bytes
    return (
        contestant.name,
        _output.duration(contestant.seconds),
        f"{contestant.time_over_compat:.2f}",
        "-" if rate is None else f"{rate:.1f}",
        "-" if memory is None else f"{memory / 2**20:,.1f} MiB",
    )
