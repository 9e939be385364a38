"""`compat demo`: runs real models on every backend here, with their times and errors."""

from argparse import Namespace
from statistics import median

import torch
from torch import Tensor

import compat
from compat._bench import measure, workloads
from compat._bench.cases import Demonstration, Options
from compat._bench.lidar import plot
from compat._bench.lidar.voxels import load_scan
from compat._bench.progress import progress
from compat.backends import Backend
from compat.cli import _machine, _output
from compat.dispatch import backends

_REPEATS = 3
_CPU = torch.device("cpu")


class _CannotRun(Exception):
    pass


def run(arguments: Namespace) -> None:
    """Run `compat demo`."""
    if arguments.plot is not None:
        plot.check_writable(arguments.plot)
    # The demo names each backend itself, whatever the environment asks for.
    with compat.use_backend(None), compat.strict(False), torch.no_grad():
        options = Options(load_scan(arguments.scan, arguments.columns), plot=arguments.plot)
        _machine.say_machine()
        for workload in dict.fromkeys(arguments.only or workloads.names()):
            is_empty = True
            for item in workloads.items(workload, "demo", options):
                is_empty = False
                if isinstance(item, str):
                    _output.say(item)
                else:
                    _demonstrate(item)
            if is_empty and arguments.only:
                _output.say(f"Skipped {workload}: it has no demo. Try `compat bench {workload}`.")
    for name, backend in backends().items():
        if not backend.available:
            _output.say(f"Backend {name} is missing: {backend.reason}")
    _output.say(f"Time: the median of {_REPEATS} runs. CPU threads: {torch.get_num_threads()}.")
    _output.say("Error: the largest difference from the float64 reference, over its largest value.")


def _demonstrate(model: Demonstration) -> None:
    with compat.use_backend("reference"):
        expected = model.prepare(_CPU, torch.float64)()
    rows, absences = [], []
    available = [each for each in backends().values() if each.available and each.has_devices]
    for backend in progress(available, model.title):
        try:
            rows.append(_row(model, backend, expected))
        except (_CannotRun, compat.BackendError) as error:
            absences.append(f"Backend {backend.name} did not run: {error}")
    _output.say(f"\n{model.title}")
    _output.table(["backend", "device"], ["time", "error"], rows)
    for line in absences:
        _output.say(line)


def _row(model: Demonstration, backend: Backend, expected: Tensor) -> tuple[str, ...]:
    device = next((d for d in (compat.device(), _CPU) if backend.serves(d.type)), None)
    if device is None:
        raise _CannotRun(f"it needs a device of type {' or '.join(backend.devices or ())}")
    forward = model.prepare(device, torch.float32)
    with compat.use_backend(backend.name):
        with compat.trace() as trace:
            actual = forward()
        if all(call.backend != backend.name for call in trace.calls):
            raise _CannotRun("it has none of this model's ops")
        seconds = median(measure.seconds(forward, device) for _ in range(_REPEATS))
    return backend.name, device.type, _output.duration(seconds), _error(actual.cpu(), expected)


def _error(actual: Tensor, expected: Tensor) -> str:
    if actual.shape != expected.shape:
        return f"shape {list(actual.shape)}, not {list(expected.shape)}"
    scale = expected.abs().max().clamp(min=torch.finfo(expected.dtype).tiny)
    return f"{float((actual - expected).abs().max() / scale):.1e}"
