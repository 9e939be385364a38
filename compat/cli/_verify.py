"""The parity suite, on this machine's own devices."""

import sys
import warnings
from argparse import Namespace
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain

import torch

import compat
from compat._ops import all_ops
from compat._parity import Case, all_cases, mismatches
from compat.cli import _machine, _output, _processes
from compat.cli._errors import CommandError, summarise
from compat.dispatch import backends
from compat.dispatch._policy import self_checking

_STATES = ("passed", "declined", "mismatch", "error")


# The fields of this class are the JSON format.
@dataclass
class _Result:
    op: str
    sample: str
    backend: str
    device: str
    dtype: str
    status: str
    detail: str


def run(arguments: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # Whatever a vendor prints must stay out of the JSON.
        shares = list(dict.fromkeys(map(_share_of, _cases(arguments))))
        verify = partial(_verify_share, arguments)
        results = [*chain(*_processes.map_over(verify, shares, arguments.jobs, "Verifying"))]
        machine, libraries = _machine.machine(), _machine.libraries()
    faults = [result for result in results if result.status in ("mismatch", "error")]
    if arguments.json:
        counts = Counter(result.status for result in results)
        _output.print_json(
            {
                "machine": machine,
                "backends": _machine.backend_states(),
                "libraries": libraries,
                "ok": not faults,
                "counts": {status: counts[status] for status in _STATES},
                "results": [asdict(result) for result in results],
            }
        )
    else:
        _print(results, faults)
    return int(bool(faults))


def _cases(arguments: Namespace) -> list[Case]:
    for kind, chosen, known in (
        ("op", arguments.op, all_ops()),
        ("backend", arguments.backend, backends()),
    ):
        for name in chosen or ():
            if name not in known:
                raise CommandError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    cases = [
        case
        for device in dict.fromkeys([compat.device(), torch.device("cpu")])
        for case in all_cases(device, forced=bool(arguments.backend))
        if case.op.name in (arguments.op or [case.op.name])
        and case.backend in (arguments.backend or [case.backend])
        and backends()[case.backend].available
    ]
    if not cases:
        raise CommandError("no such kernel can run here; `compat info` says why")
    return cases


def _share_of(case: Case) -> tuple[str, str, torch.dtype]:
    """Cases that have kernels in common go to one process, which compiles those once."""
    return case.op.name, case.backend, case.dtype


def _verify_share(arguments: Namespace, share: tuple[str, str, torch.dtype]) -> list[_Result]:
    # The self-check would hide the faults that are sought here.
    with warnings.catch_warnings(), compat.strict(False), self_checking.override(False):
        warnings.simplefilter("ignore", compat.FallbackWarning)
        return [_try(case) for case in _cases(arguments) if _share_of(case) == share]


def _try(case: Case) -> _Result:
    try:
        detail = "; ".join(mismatches(case))
        status = "mismatch" if detail else "passed"
    except compat.BackendError as error:
        status, detail = "declined", str(error).rpartition(f"{case.backend}: ")[2]
    except Exception as error:  # One kernel's failure must not hide the others' results.
        status, detail = "error", summarise(error)
    dtype = str(case.dtype).removeprefix("torch.")
    return _Result(case.op.name, case.sample, case.backend, case.device, dtype, status, detail)


def _print(results: list[_Result], faults: list[_Result]) -> None:
    _machine.say_machine()
    counts: dict[tuple[str, ...], Counter[str]] = {}
    for result in results:
        counts.setdefault((result.op, result.backend, result.device), Counter())[result.status] += 1
    rows = [
        (*key, *[str(count[status] or "") for status in _STATES]) for key, count in counts.items()
    ]
    _output.table(["op", "backend", "device"], _STATES, rows)
    for fault in faults:
        where = f"{fault.op} ({fault.sample}, {fault.dtype}) on {fault.backend}, {fault.device}"
        _output.say(f"{where}: {fault.detail}")
    passed = sum(result.status == "passed" for result in results)
    _output.say(f"{passed:,} cases passed, and {len(faults):,} failed.")
