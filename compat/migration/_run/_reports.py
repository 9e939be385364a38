"""Prints a process's trace and shadow reports as it ends."""

import atexit
import os
import sys
from contextlib import ExitStack
from multiprocessing import util

from compat.dispatch._shadow import shadow
from compat.dispatch._trace import tally
from compat.migration._run._settings import Settings

_never_closed = ExitStack()


def start_reports(settings: Settings) -> None:
    """Trace or shadow every later call, as `settings` ask, and print the reports at exit."""
    calls, checks = None, None
    if settings.trace:
        calls = _never_closed.enter_context(tally())
    if settings.shadow:
        checks = _never_closed.enter_context(shadow(save_to=settings.save_to))

    def forget() -> None:
        if calls is not None:
            calls.counts.clear()
        if checks is not None:
            checks.mismatches.clear()
            checks.calls_checked = checks.calls_skipped = 0

    def report(_: object = None) -> None:
        rank = f"rank {os.environ['RANK']}, " if "RANK" in os.environ else ""
        where = f"({rank}process {os.getpid()})"
        if calls is not None and calls.counts:
            sys.stderr.write(f"compat trace {where}\n{calls}\n")
        if checks is not None and (checks.calls_checked or checks.calls_skipped):
            sys.stderr.write(f"compat shadow {where}\n{checks}\n")
        forget()

    def report_from_worker(_: object = None) -> None:
        # multiprocessing's workers end without running `atexit`.
        util.Finalize(None, report, exitpriority=0)

    atexit.register(report)
    os.register_at_fork(after_in_child=forget)
    report_from_worker()
    util.register_after_fork(_never_closed, report_from_worker)
