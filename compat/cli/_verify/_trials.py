"""Runs one task's cases, and watches that the device lives through each."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import torch

import compat
from compat._base.user_errors import summarise
from compat._bench.models import MODELS
from compat._bench.models.layer import LayerCheck
from compat._ops import all_ops
from compat.cli._verify._plan import Task
from compat.dispatch._checking.health import require_alive
from compat.dispatch._checking.parity import Case, mismatches
from compat.dispatch._policy import self_checking


# The fields of this class are the JSON format.
@dataclass(frozen=True)
class Result:
    """How one case ended. Its `status` is "passed", "declined", "mismatch" or "error"."""

    op: str
    sample: str
    backend: str
    device: str
    dtype: str
    status: str
    detail: str
    model: str


@dataclass
class Outcome:
    """One task's results. `death` says how the device was lost, if it was, which ended the task."""

    results: list[Result] = field(default_factory=list)
    death: str = ""


def run(task: Task) -> Outcome:
    """Run a task's cases, until they end or the device dies."""
    outcome, device = Outcome(), torch.device(task.device)
    # The self-check would hide the faults that are sought here.
    with warnings.catch_warnings(), compat.strict(False), self_checking.override(False):
        warnings.simplefilter("ignore", compat.FallbackWarning)
        results = _layer_results(task) if task.model else _sample_results(task)
        for result in results:
            try:
                require_alive(device)
            except compat.BackendError as error:  # Whatever this case seemed to show is void.
                outcome.death = str(error)
                cause = result.detail if result.status == "error" else "the device died"
                outcome.results.append(replace(result, status="error", detail=cause))
                return outcome
            outcome.results.append(result)
    if task.model and device.type != "cpu":  # Other processes share the device's memory.
        accelerator = torch.get_device_module(device)
        if hasattr(accelerator, "empty_cache"):
            accelerator.empty_cache()
    return outcome


def _sample_results(task: Task) -> Iterator[Result]:
    (backend,) = task.backends
    for sample in task.samples:
        case = Case(all_ops()[task.op], sample, backend, task.dtype, task.device)
        yield _try(task, sample, backend, partial(mismatches, case))


def _layer_results(task: Task) -> Iterator[Result]:
    (name,) = task.samples
    check = LayerCheck(MODELS[task.model].layers[name], task.dtype, task.device)
    is_served = False
    for backend in task.backends:
        if not (is_served and backend in task.spare):
            result = _try(task, name, backend, partial(check.mismatches, backend))
            is_served |= result.status != "declined"
            yield result


def _try(task: Task, sample: str, backend: str, compare: Callable[[], Iterable[str]]) -> Result:
    try:
        with compat.trace() as trace:
            detail = "; ".join(compare())
        status = "mismatch" if detail else "passed"
        calls = [call for call in trace.calls if call.op == task.op]
        if all(call.backend != backend for call in calls):  # `portable` declines without raising.
            status, detail = "declined", calls[0].declined[backend]
    except compat.BackendError as error:
        status, detail = "declined", str(error).rpartition(f"{backend}: ")[2]
    except Exception as error:  # One kernel's failure must not hide the others' results.
        status, detail = "error", summarise(error)
    dtype = str(task.dtype).removeprefix("torch.")
    return Result(task.op, sample, backend, task.device, dtype, status, detail, task.model)
