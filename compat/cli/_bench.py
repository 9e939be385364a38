"""`compat bench`: times the chosen workloads, and reports each result as it comes."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path

import torch

import compat
from compat._base.user_errors import CommandError, summarise
from compat._bench import measure, workloads
from compat._bench.cases import Contest, Options, Overhead, Plan
from compat._bench.contest import measure_overhead, time_contest, warm_up
from compat._bench.lidar.voxels import load_scan
from compat.cli import _bench_report, _machine, _output, _processes
from compat.cli._bench_report import Report, Result, WorkloadResults


def run(arguments: Namespace) -> int:
    """Run `compat bench`, and return 1 if a contest failed, or else 0."""
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):  # Whatever a peer prints must stay out of the JSON.
        options = Options(load_scan(arguments.scan, arguments.columns), arguments.scale)
        report = Report(_machine.machine())
        _save(report, arguments.output)
        try:
            for number, result in enumerate(_fill(report, arguments, options)):
                _save(report, arguments.output)
                if not arguments.json:
                    with redirect_stdout(stdout):
                        if number == 0:
                            _machine.say_machine()
                        _bench_report.show(result)
        except compat.BackendError as error:
            raise CommandError(error) from error
    contests = [contest for results in report.workloads.values() for contest in results.contests]
    has_overheads = any(results.overheads for results in report.workloads.values())
    if arguments.match.pattern and not (contests or has_overheads or report.failed):
        raise CommandError(f"no title here matches {arguments.match.pattern!r}")
    report.finished = True
    _save(report, arguments.output)
    if arguments.json:
        _output.print_json(report.as_dict())
    else:
        _bench_report.show_losses(contests)
        _output.say(f"Times are medians of interleaved runs (up to {arguments.repeats} each).")
    return int(bool(report.failed))


def _save(report: Report, path: Path | None) -> None:
    if path is not None:
        report.save(path)


def _fill(report: Report, arguments: Namespace, options: Options) -> Iterator[Result]:
    """Add each result to the report, and then yield it. A note comes once for a workload."""
    for name in dict.fromkeys(arguments.workloads or workloads.names()):
        results = report.workloads[name] = WorkloadResults()
        for item in _chosen(name, arguments, options):
            for result in _results_of(item, arguments, report):
                if result not in results.notes:
                    results.add(result)
                    yield result


def _chosen(
    name: str, arguments: Namespace, options: Options
) -> Iterator[str | Overhead | Contest | Plan]:
    """Yield the workload's chosen items. Plans come last, once their kernels are compiled."""
    plans = []
    for item in workloads.items(name, "bench", options):
        if isinstance(item, str) or arguments.match.search(item.title):
            if isinstance(item, Plan):
                plans.append(item)
            else:
                yield item
    if plans and arguments.jobs > 1:
        titles = [plan.title for plan in plans]
        _processes.map_over(partial(_compile, name, arguments), titles, arguments.jobs, "Compiling")
    yield from measure.with_old_objects_frozen(plans)


def _results_of(
    item: str | Overhead | Contest | Plan, arguments: Namespace, report: Report
) -> list[Result]:
    if isinstance(item, str):
        return [item]
    if isinstance(item, Overhead):
        return [measure_overhead(item, arguments.repeats)]
    if isinstance(item, Contest):
        return _warm_up_and_time(item, arguments)
    try:
        return _warm_up_and_time(item.build(), arguments)
    except Exception as error:  # One kernel's failure must not cost the others' figures.
        report.failed.append(item.title)
        return [f"Failed {item.title}: {summarise(error)}"]


def _warm_up_and_time(contest: Contest, arguments: Namespace) -> list[Result]:
    with measure.threads(arguments.threads or contest.threads):
        lineup = warm_up(contest, arguments.without)
        return [*lineup.notes, time_contest(contest, lineup, arguments.repeats)]


def _compile(workload: str, arguments: Namespace, title: str) -> None:
    """Warm a contest up in another process, which leaves its kernels in the caches on disk."""
    plan = _plans(workload, arguments.scan, arguments.columns, arguments.scale)[title]
    with suppress(Exception):  # The timed run meets the same fault, and reports it.
        warm_up(plan.build(), arguments.without)
    torch.cuda.empty_cache()


@cache
def _plans(workload: str, scan: Path | None, columns: int | None, scale: int) -> dict[str, Plan]:
    items = workloads.items(workload, "bench", Options(load_scan(scan, columns), scale))
    return {item.title: item for item in items if isinstance(item, Plan)}
