"""Warms up a contest's contestants, and times them."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import torch

import compat
from compat._base.user_errors import summarise
from compat._bench import measure
from compat._bench.cases import Contest, Overhead, Run
from compat._bench.progress import progress
from compat._bench.results import Contestant, ContestResult, OverheadResult
from compat._bench.workloads import Unavailable
from compat.dispatch import backends

# The seconds that one contestant's turns may take on an accelerator.
_ALLOWANCE = 0.15


@dataclass(frozen=True)
class _Runner:
    run: Run
    backend: str | None = None

    def __call__(self, calls: int = 1) -> None:
        with compat.use_backend(self.backend) if self.backend else nullcontext():
            for _ in range(calls):
                self.run()


@dataclass
class Lineup:
    """The contestants that have run once, why the others are out, and what compat called."""

    ops: list[str]
    backends: list[str]
    runners: dict[str, _Runner]
    notes: list[str] = field(default_factory=list)


def warm_up(contest: Contest, without: Collection[str]) -> Lineup:
    """Run each contestant once, which gets it past its compiles, tuning and self-checks."""
    with compat.trace() as trace:
        contest.compat()
    ops = sorted({call.op for call in trace.calls})
    used = sorted({call.backend for call in trace.calls})
    lineup = Lineup(ops, used, {"compat": _Runner(contest.compat)})
    rivals = {name: _Runner(run) for name, run in contest.peers.items() if name not in without}
    if contest.each_backend:
        for backend in _backends_with(ops):
            if backend not in without:
                rivals[f"compat on {backend}"] = _Runner(contest.compat, backend)
    for name, rival in progress(list(rivals.items()), f"{contest.title}: warm-up"):
        try:
            rival()
        except Unavailable as error:
            lineup.notes.append(f"No comparison with {name}: {error}.")
        except Exception as error:  # A broken install can raise anything.
            lineup.notes.append(f"{name} is left out of {contest.title}: {summarise(error)}")
        else:
            lineup.runners[name] = rival
    return lineup


def _backends_with(ops: list[str]) -> Iterator[str]:
    for name, backend in backends().items():
        kernels = [backend.kernels[op] for op in ops if op in backend.kernels]
        here = backend.serves(compat.device().type) and backend.available
        if here and any(kernel.needs is None or kernel.needs.load() for kernel in kernels):
            yield name


def time_contest(contest: Contest, lineup: Lineup, repeats: int) -> ContestResult:
    """Time the lineup's contestants in turns, and measure each one's memory."""
    device, runners = compat.device(), lineup.runners
    if device.type == "cpu":
        calls = dict.fromkeys(runners, 1)
        totals = measure.interleaved_seconds(contest.title, runners, repeats, device)
    else:
        calls = {name: measure.calls_per_timing(run, device) for name, run in runners.items()}
        loops = {name: partial(run, calls[name]) for name, run in runners.items()}
        totals = measure.interleaved_seconds(contest.title, loops, repeats, device, _ALLOWANCE)
    times = {name: [total / calls[name] for total in totals[name]] for name in runners}
    contestants = [
        Contestant(
            name,
            seconds=median(times[name]),
            all_seconds=times[name],
            calls_per_timing=calls[name],
            time_over_compat=median(times[name]) / median(times["compat"]),
            gflop_per_second=contest.flop / median(times[name]) / 1e9 if contest.flop else None,
            peak_extra_bytes=measure.peak_extra_bytes(runners[name], device),
        )
        for name in progress(list(runners), f"{contest.title}: memory")
    ]
    peak = measure.peak_gflop_per_second(device) if contest.flop else None
    threads = torch.get_num_threads()
    return ContestResult(
        contest.title, lineup.ops, lineup.backends, threads, contest.flop, peak, contestants
    )


def measure_overhead(overhead: Overhead, repeats: int) -> OverheadResult:
    """Return how many microseconds a wrapped call takes beyond a bare one."""
    runs = {"wrapped": overhead.wrapped, "bare": overhead.bare}
    loops = {name: partial(_Runner(run), overhead.calls) for name, run in runs.items()}
    times = measure.interleaved_seconds(overhead.title, loops, repeats, compat.device())
    extra = median(times["wrapped"]) - median(times["bare"])
    return OverheadResult(overhead.title, extra / overhead.calls * 1e6)
