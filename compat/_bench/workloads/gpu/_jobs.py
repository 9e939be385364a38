"""Turns a table of jobs into contests, in which every contestant has the same inputs and work."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

import compat
from compat._bench.cases import Contest, Plan, Run
from compat._bench.workloads import Unavailable, optional

DEVICE = "cuda"

Function = Callable[..., Any]
Inputs = Callable[[], Sequence[Any]]
Arrange = Callable[..., Sequence[Any]]


def _as_given(*inputs: Any) -> Sequence[Any]:
    return inputs


@dataclass(frozen=True)
class Way:
    """One way to do a job: `pick` gets the module, and gives the function or layer to call.

    `arrange` puts the job's inputs in the form that it takes, outside the timing. With a
    `backend`, compat's ops are forced to that one.
    """

    module: str
    pick: Callable[[Any], Function]
    arrange: Arrange = _as_given
    backend: str | None = None


@dataclass(frozen=True)
class Job:
    """A call to time. If it `trains`, it is also timed with its gradients.

    Those are of its layer's parameters, and of the inputs that require one. A layer takes the first
    input's dtype, except under `autocast`, which is to float16. If it `compiles`, the op's
    reference traces to one graph of a moderate size, and `torch.compile` of that is a peer.
    """

    title: str
    inputs: Inputs
    ours: Way
    peers: Mapping[str, Way] = field(default_factory=dict)
    trains: bool = False
    autocast: bool = False
    compiles: bool = False


def plain(function: Function, arrange: Arrange = _as_given) -> Way:
    """Return the way that calls a function of plain torch."""
    return Way("torch", lambda _: function, arrange)


def compiled(function: Function, arrange: Arrange = _as_given) -> Way:
    """Return the way that calls a function under `torch.compile`. A job may have one."""
    return Way("torch", lambda _: _compile(function), arrange)


def _compiled_reference(ours: Way) -> Way:
    return replace(ours, pick=lambda module: _compile(ours.pick(module)), backend="reference")


def _compile(function: Function) -> Function:
    # Inductor's pool of compilers would start up in the background of the timings.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Contests share functions, and dynamo runs one eagerly once it has compiled it 8 times.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def torchvision(call: Function) -> Way:
    """Return the way that gives `call` the module `torchvision.ops`, and then the inputs."""
    return Way("torchvision.ops", lambda ops: partial(call, ops))


def mmcv_job(
    op: str | Callable[[Any], Function],
    title: str,
    inputs: Inputs,
    peers: Mapping[str, Way] | None = None,
    **settings: bool,
) -> Job:
    """Return a job that is the same call into `compat.mmcv.ops` and `mmcv.ops`.

    `op` is a function's name, which then starts the title, or else picks from those modules.
    """
    pick = attrgetter(op) if isinstance(op, str) else op
    return Job(
        f"{op}, {title}" if isinstance(op, str) else title,
        inputs,
        Way("compat.mmcv.ops", pick),
        {"mmcv": Way("mmcv.ops", pick), **(peers or {})},
        **settings,
    )


def plans(jobs: Iterable[Job]) -> Iterator[Plan]:
    """Yield the jobs' plans, or raise `Unavailable` if there is no GPU."""
    if compat.device().type != DEVICE:
        raise Unavailable("there is no GPU")
    yield from plans_on_any_device(jobs)


def plans_on_any_device(jobs: Iterable[Job], threads: int | None = None) -> Iterator[Plan]:
    """Yield a plan for each job's forward pass, and one with backward if it trains."""
    for job in jobs:
        passes = (False, True) if job.trains else (False,)
        for train in passes:
            title = f"{job.title}, {'forward and backward' if train else 'forward'}"
            yield Plan(title, partial(_contest, title, job, train, threads))


def _contest(title: str, job: Job, train: bool, threads: int | None) -> Contest:
    torch.manual_seed(0)
    inputs = job.inputs()

    def peer(way: Way) -> Run:
        """Return a run that is built in its warm-up, where a missing peer becomes a note."""
        built = cache(lambda: _step(way, optional(way.module), inputs, train, job.autocast))

        def run() -> object:
            return built()()

        return run if way.backend is None else compat.use_backend(way.backend)(run)

    ours = _step(job.ours, import_module(job.ours.module), inputs, train, job.autocast)
    peers = {name: peer(way) for name, way in job.peers.items()}
    if job.compiles:
        peers["torch.compile"] = peer(_compiled_reference(job.ours))
    return Contest(title, ours, peers, threads=threads, each_backend=True)


def _step(way: Way, module: object, inputs: Sequence[Any], train: bool, autocast: bool) -> Run:
    def own_copy(value: Any) -> Any:  # Some peers write to their inputs.
        if not isinstance(value, Tensor):
            return value
        return value.detach().clone().requires_grad_(train and value.requires_grad)

    torch.manual_seed(0)
    function, args = way.pick(module), [own_copy(value) for value in way.arrange(*inputs)]
    leaves = [arg for arg in args if isinstance(arg, Tensor) and arg.requires_grad]
    if isinstance(function, nn.Module):
        function.to(compat.device(), None if autocast else args[0].dtype)
        leaves += function.train(train).requires_grad_(train).parameters()
    if autocast:
        function = torch.autocast(DEVICE, torch.float16)(function)
    forward = partial(function, *args)
    incoming: list[Tensor] = []

    def forward_and_backward() -> object:
        result = forward()
        results = result if isinstance(result, tuple) else (result,)
        outputs = [y for y in results if y is not None and y.requires_grad]
        if not incoming:
            torch.manual_seed(1)
            incoming.extend(map(_random_gradient, outputs))
        return torch.autograd.grad(outputs, leaves, incoming)

    return forward_and_backward if train else forward


def _random_gradient(output: Tensor) -> Tensor:
    """Draw a gradient that has the output's layout, and values that do not depend on that."""
    return torch.empty_like(output).copy_(torch.randn(output.shape, device=output.device))
