import math
from importlib.util import find_spec

import pytest
import torch


def pytest_ignore_collect(config):
    if find_spec("diffusers") is None and not config.getoption("--require-oracles"):
        return True
    return None


@pytest.fixture(params=["sde", "cps", "dance_sde"])
def sde_type(request):
    return request.param


@pytest.fixture
def make():
    """A scheduler with its timesteps set. The default sigmas are 1, 0.75, 0.5, 0.25 and 0."""
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    def make(steps=None, sigmas=(1, 0.75, 0.5, 0.25), **settings):
        scheduler = FlowMatchSDEDiscreteScheduler(**settings)
        scheduler.set_timesteps(
            **({"sigmas": sigmas} if steps is None else {"num_inference_steps": steps})
        )
        return scheduler

    return make


@pytest.fixture
def formula():
    """One step in float64 as the papers write it: the mean, the noise's scale and `std_dev_t`."""

    def formula(sde_type, sigma, next_sigma, level, x, v, below_one=0.75):
        x, v, length = x.double(), v.double(), sigma - next_sigma
        clean, noise = x - sigma * v, x + (1 - sigma) * v
        if sde_type == "cps":
            scale = next_sigma * math.sin(level * math.pi / 2)
            kept = math.sqrt(next_sigma**2 - scale**2)
            return (1 - next_sigma) * clean + kept * noise, scale, scale
        spread = level
        if sde_type == "sde":
            spread *= math.sqrt(sigma / (1 - (below_one if sigma == 1 else sigma)))
        scale = spread * math.sqrt(length)
        mean = x - length * (v + spread**2 / 2 * noise / sigma)
        return mean, scale, spread if sde_type == "sde" else scale

    return formula


@pytest.fixture
def score():
    """The mean log-probability of `y`, by torch's own normal distribution."""

    def score(sde_type, y, mean, scale):
        if sde_type == "cps":
            return -(y.double() - mean).square().mean()
        return torch.distributions.Normal(mean, scale).log_prob(y.double()).mean()

    return score


@pytest.fixture
def run():
    """A recorded run over the scheduler's timesteps, with the outputs of a model that is fixed."""

    def run(scheduler, x, first=0, arguments=None, **options):
        outputs = []
        with scheduler.record(**options) as recording:
            for timestep in scheduler.timesteps[first:]:
                outputs.append((x * 1.3 + timestep.item() / 400).sin() - x / 2)
                x = scheduler.step(outputs[-1], timestep, x, **arguments or {}).prev_sample
        return recording.rollout(), outputs

    return run
