"""The SDE step's pass over eight of Flux's latents. The scheduler itself would need diffusers."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from compat._bench.cases import Options, Plan
from compat._bench.workloads.gpu._inputs import normal
from compat._bench.workloads.gpu._jobs import Job, Way, compiled, plain, plans

_ROWS, _SIZE = 8, 4096 * 64


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for a step that draws, and for a replay."""
    ours = Way("compat._ops.sde.step", attrgetter("sde_step"))
    peers = {"plain torch": plain(_step), "torch.compile": compiled(_step)}
    latents = f"{_ROWS} by {_SIZE:,}, bfloat16"
    return plans(
        [
            Job(f"SDE step, {latents}", partial(_inputs, replay=False), ours, peers),
            Job(f"SDE replay, {latents}", partial(_inputs, replay=True), ours, peers, trains=True),
        ]
    )


def _inputs(replay: bool) -> tuple[Any, ...]:
    x, v, y = normal(3, _ROWS, _SIZE, dtype=torch.bfloat16)
    a, b, s = normal(3, _ROWS)
    if replay:
        return x, v.requires_grad_(), y, a, b, None, x.dtype
    return x, v, normal(_ROWS, _SIZE), a, b, s, x.dtype


def _step(
    x: Tensor, v: Tensor, other: Tensor, a: Tensor, b: Tensor, s: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor | None, Tensor, Tensor]:
    mean = a[:, None] * x + b[:, None] * v
    y = other if s is None else (mean + s[:, None] * other).to(dtype)
    return None if s is None else y, mean, (y.detach() - mean).square().mean(1)
