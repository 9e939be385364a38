"""The SDE scheduler on eight of Flux's packed latents, which stand for images of 1024 by 1024."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import compat
from compat._bench.cases import Contest, Demonstration, Options
from compat._bench.workloads import optional

SHAPE = (8, 4096, 64)
STEPS, NOISE_LEVEL = 10, 0.7


def demo(options: Options) -> Iterator[Demonstration]:
    """Yield a whole sampling run towards Gaussian data, whose velocity is known exactly."""
    _make_scheduler(torch.device("cpu"))

    def prepare(device: torch.device, dtype: torch.dtype) -> Callable[[], Tensor]:
        return partial(_sample_gaussian, device, dtype)

    yield Demonstration(f"SDE scheduler, {STEPS} steps towards Gaussian data, float32", prepare)


def bench(options: Options) -> Iterator[Contest]:
    """Yield contests against eager torch, for a step and for a replay with backward."""
    device = compat.device()
    scheduler = _make_scheduler(device)
    generator = torch.Generator().manual_seed(0)
    x, v, y = (torch.randn(SHAPE, generator=generator).to(device) for _ in range(3))
    sigmas, index = scheduler.sigmas, torch.tensor([3], device=device)

    def step() -> None:
        scheduler.set_timesteps(STEPS, device)
        scheduler.set_begin_index(3)
        scheduler.step(v, 0.0, x)

    def eager_step() -> None:
        _eager(sigmas, index, x, v, noise=torch.randn_like(v))

    yield Contest(f"SDE step, {list(SHAPE)}", step, {"eager torch": eager_step}, threads=1)

    leaf, rows = v.detach().requires_grad_(), torch.arange(SHAPE[0], device=device)

    def replay() -> None:
        result = scheduler.sample_previous_step(x, leaf, scheduler.timesteps[rows], prev_sample=y)
        torch.autograd.grad(result[1].sum(), leaf)

    def eager_replay() -> None:
        torch.autograd.grad(_eager(sigmas, rows, x, leaf, y=y)[1].sum(), leaf)

    title = f"SDE replay with backward, {list(SHAPE)}"
    yield Contest(title, replay, {"eager torch": eager_replay}, threads=1)


def _make_scheduler(device: torch.device) -> Any:
    optional("diffusers")
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    scheduler = FlowMatchSDEDiscreteScheduler(shift=3.0, noise_level=NOISE_LEVEL)
    scheduler.set_timesteps(STEPS, device)
    return scheduler


def _sample_gaussian(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Sample Gaussian data by the scheduler, or in float64, which it lacks, by the formulas."""
    scheduler = _make_scheduler(device)
    scheduler.generator = generator = torch.Generator().manual_seed(0)
    normal = partial(torch.randn, (2, 1024, 64), generator=generator)
    x, sigmas = normal().to(device, dtype), scheduler.sigmas.to(dtype)
    for index, timestep in enumerate(scheduler.timesteps):
        # The exact velocity for data with a mean of 2 and a variance of a quarter.
        sigma, signal = sigmas[index], 1 - sigmas[index]
        v = (sigma - signal / 4) * (x - 2 * signal) / (signal**2 / 4 + sigma**2) - 2
        if dtype == torch.float64:
            x = _eager(sigmas, torch.tensor([index]), x, v, noise=normal().to(x))[0]
        else:
            x = scheduler.step(v, timestep, x).prev_sample
    return x


def _eager(
    sigmas: Tensor,
    index: Tensor,
    x: Tensor,
    v: Tensor,
    *,
    noise: Tensor | None = None,
    y: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return Flow-GRPO's step and its log-probability, with one torch op for each symbol."""
    sigma = sigmas[index][:, None, None]
    length = sigma - sigmas[index + 1][:, None, None]
    rate = NOISE_LEVEL**2 / (2 * (1 - torch.where(sigma == 1, sigmas[1], sigma)))
    mean = (1 - rate * length) * x - length * (1 + rate * (1 - sigma)) * v
    scale = (2 * rate * sigma * length).sqrt()
    if y is None:
        assert noise is not None
        y = mean + scale * noise
    density = -((y.detach() - mean) ** 2) / (2 * scale**2) - scale.log() - math.log(2 * math.pi) / 2
    return y, density.mean((1, 2))
