"""`compat verify`: runs the parity suite and real models' layers on this machine's devices."""

import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
from pathlib import Path

from compat.cli import _output, _processes
from compat.cli._verify import _plan, _trials
from compat.cli._verify._report import Report

_INTERRUPTED = "it was interrupted"


def run(arguments: Namespace) -> int:
    """Run `compat verify`, and return 0 if all is well, 130 if it was interrupted, or else 1."""
    with redirect_stdout(sys.stderr):  # Whatever a vendor prints must stay out of the JSON.
        report = Report(_plan.make(arguments.op, arguments.backend, arguments.models))
        report.save(arguments.output)
        try:
            _fill(report, arguments.jobs, arguments.output)
        except _processes.ProcessDied as error:
            report.stopped = str(error)
        except KeyboardInterrupt:
            report.stopped = _INTERRUPTED
        report.save(arguments.output)
    if arguments.json:
        _output.print_json(report.as_dict())
    else:
        report.show()
    return 130 if report.stopped == _INTERRUPTED else int(not report.ok)


def _fill(report: Report, jobs: int, file: Path | None) -> None:
    tasks = report.plan.tasks
    with closing(_processes.as_they_end(_trials.run, tasks, jobs, "Verifying")) as outcomes:
        for place, outcome in outcomes:
            report.add(place, outcome)
            if report.stopped:
                return
            report.save(file, indent=None)  # Indenting takes ten times as long.
