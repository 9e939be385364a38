"""The terms of a policy's loss that compare two means of one step. Each is `[rows]`, in float32.

`token_timesteps` is `[rows, tokens]` or `None`. As in a log-probability, tokens at 0 do not count.
"""

import math

import torch
from torch import Tensor

from compat._ops.sde.transition import Transition, is_noise


def gaussian_kl(
    step: Transition, output: Tensor, reference: Tensor, token_timesteps: Tensor | None
) -> Tensor:
    """Return the KL divergence between the steps of two model outputs, as a mean over each row."""
    # The means differ by `output_scale` times this, and their own difference has fewer digits.
    change = output.float() - reference.detach().float()
    weight = (step.output_scale * _one_over_std(step)).square() / 2
    return _row_means(change.square(), weight, token_timesteps)


def guard_log_ratio(
    step: Transition, drawn: Tensor, old_mean: Tensor, mean: Tensor, token_timesteps: Tensor | None
) -> Tensor:
    """Return GRPO-Guard's `std * (log ratio + KL)` (arXiv 2510.22319), as a mean over each row."""
    # The squares in the two terms cancel, which leaves the unit noise times the mean's move.
    products = (drawn.float() - old_mean) * (mean - old_mean)
    return _row_means(products, _one_over_std(step), token_timesteps)


def _one_over_std(step: Transition) -> Tensor:
    """Return one over the noise's standard deviation, or 0 where there is no noise."""
    return torch.where(is_noise(step.noise_scale), 1 / step.noise_scale.abs(), 0)


def _row_means(values: Tensor, weight: Tensor, token_timesteps: Tensor | None) -> Tensor:
    """Return each row's mean of `values`, in the latents' shape, times `weight` for each token."""
    size = math.prod(values.shape[1 if token_timesteps is None else 2 :])
    totals = (values.reshape(*weight.shape, size).sum(2) * weight).sum(1) / max(size, 1)
    if token_timesteps is None:
        return totals
    return totals / (token_timesteps != 0).sum(1).clamp(min=1)
