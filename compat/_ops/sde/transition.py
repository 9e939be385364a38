"""A step's coefficients, from its place in the schedule. Nothing here waits for the device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

SDE_TYPES = ("sde", "cps", "dance_sde")

_ROUNDING = 1e-6
# Below this, one over the variance times a squared error leaves float32.
_LEAST_NOISE = 1e-15


class Transition(NamedTuple):
    """The coefficients of one step, each as `[rows or 1, tokens or 1]`.

    The mean is `sample_scale * x + output_scale * model_output`. A row's log-probability is the sum
    over its tokens of `offset - error_weight * mean squared error`. The model's estimate of the
    clean sample is `x + clean_scale * model_output`.
    """

    sample_scale: Tensor
    output_scale: Tensor
    noise_scale: Tensor
    error_weight: Tensor
    offset: Tensor
    std_dev: Tensor
    sqrt_dt: Tensor
    clean_scale: Tensor


def spread_over(coefficient: Tensor, latents: Tensor) -> Tensor:
    """Return a coefficient with as many axes as `latents`, so that the two broadcast."""
    return coefficient.reshape(*coefficient.shape, *[1] * (latents.dim() - 2))


def is_noise(noise_scale: Tensor) -> Tensor:
    """Return where a scale is large enough to count as noise. In "cps" it can be negative."""
    return noise_scale.abs() > _LEAST_NOISE


def token_sigmas(schedule: Tensor, timesteps: Tensor, full_time: int) -> tuple[Tensor, Tensor]:
    """Return each token's sigma, and the schedule's next one below it, or else 0."""
    sigma = timesteps.to(schedule.dtype) / full_time
    if timesteps.is_floating_point() and timesteps.dtype.itemsize == 2:
        # A time that was rounded up would step only to its own place in the schedule.
        found = (schedule * full_time).to(timesteps.dtype) == timesteps[..., None]
        sigma = torch.where(found.any(-1), torch.where(found, schedule, 0).amax(-1), sigma)
    return sigma, torch.where(schedule < sigma[..., None] - _ROUNDING, schedule, 0).amax(-1)


def transition(
    sde_type: str,
    schedule: Tensor,
    sigma: Tensor,
    next_sigma: Tensor,
    level: Tensor,
    normalise: bool,
    inverted: bool,
    per_token: bool,
) -> Transition:
    """Return the coefficients of the step from `sigma` to `next_sigma`, at a noise `level`.

    A step that does not fall adds no noise, except in "cps".
    """
    sigma, next_sigma = snap_to_one(sigma), snap_to_one(next_sigma)
    fall = sigma - next_sigma
    length = fall.clamp(min=0)
    sqrt_dt = length.sqrt()
    # Every type is Euler's step less `pull` times the estimate of the noise in the sample.
    if sde_type == "cps":
        angle = level * (math.pi / 2)
        pull = next_sigma * (1 - angle.cos().abs())
        std_dev = noise_scale = next_sigma * angle.sin()
    elif sde_type == "dance_sde":
        pull = level.square() / 2 * (length / torch.where(length > 0, sigma.maximum(length), 1))
        std_dev = noise_scale = level * sqrt_dt
    else:
        distance = _distance_from_one(schedule, sigma, next_sigma, length, level)
        pull = level.square() / 2 * (length / distance)
        std_dev = level * (sigma.clamp(min=0) / distance).sqrt()
        noise_scale = std_dev * sqrt_dt
    if sde_type == "cps":
        weight, offset = torch.ones_like(noise_scale), torch.zeros_like(noise_scale)
    else:
        weight, offset = _gaussian_score(noise_scale, normalise)
    if per_token:
        moving = (sigma != 0).to(sigma.dtype)
        share = moving / moving.sum(1, keepdim=True).clamp(min=1)
        weight, offset = weight * share, offset * share
    descent = fall + pull * (1 - sigma)
    output_scale, clean_scale = (descent, sigma) if inverted or per_token else (-descent, -sigma)
    return Transition(
        1 - pull, output_scale, noise_scale, weight, offset, std_dev, sqrt_dt, clean_scale
    )


def snap_to_one(sigma: Tensor) -> Tensor:
    """Return the sigmas, with 1 for each that only rounding keeps from it."""
    return torch.where((sigma - 1).abs() < _ROUNDING, 1, sigma)


def _distance_from_one(
    schedule: Tensor, sigma: Tensor, next_sigma: Tensor, length: Tensor, level: Tensor
) -> Tensor:
    """Return the `1 - sigma` by which "sde" divides, for a later sigma if this is too near 1."""
    first_below_one = torch.where(snap_to_one(schedule) < 1, schedule, 0).amax()
    later = (1 - next_sigma.minimum(first_below_one)).maximum(length)
    distance = 1 - sigma
    # Any nearer, and the step turns the sample over and enlarges it, or drowns it in noise.
    nearest = length * (level.square() / 4).clamp(min=1 / 8)
    return torch.where((distance > 0) & (distance >= nearest), distance, later)


def _gaussian_score(noise_scale: Tensor, normalise: bool) -> tuple[Tensor, Tensor]:
    noisy = is_noise(noise_scale)
    scale = torch.where(noisy, noise_scale, 1)
    weight = torch.where(noisy, 0.5 / scale.square(), 0)
    if not normalise:
        return weight, torch.zeros_like(weight)
    return weight, torch.where(noisy, -scale.log() - math.log(2 * math.pi) / 2, 0)
