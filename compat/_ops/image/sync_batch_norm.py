"""Batch normalisation with statistics from a group of processes."""

import math
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen, working_dtype
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device, check_shape
from compat._ops.transformer.collectives import Group, all_reduce, group_size, sum_gradient
from compat.dispatch import Draw, Form, Op


def _sample(draw: Draw, x: Tensor, affine: bool) -> tuple[Any, ...]:
    weight, bias = (draw.normal(x.shape[1]) if affine else None for _ in range(2))
    return x, weight, bias, 0.01, None, not affine


_SAMPLES = {
    "plain": lambda draw: _sample(draw, draw.normal(3, 4, 2, 5), True),
    "rows": lambda draw: _sample(draw, draw.normal(3, 9).T, False),
}
_batch_norm = Op[tuple[Tensor, Tensor, Tensor]](
    "sync_batch_norm",
    Form(
        "x[batch Channels pixels] weight[Channels] bias[Channels] "
        "-> [batch Channels pixels] [Channels] [Channels]",
        cut="Channels",
    ),
)


@_batch_norm.define(_SAMPLES)
def sync_batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, group: Group, by_batch: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Normalise `x`, `[batch, channels, ...]`, by the statistics of a group of processes.

    The processes that have data count alike, or if `by_batch` by their batch sizes. The gradients
    of `weight` and `bias` are the mean over the processes.

    Returns:
        The result, each channel's mean and unbiased variance, and how many values a channel has in
        the whole group.
    """
    check_floating("input", x)
    if x.dim() < 2:
        raise ValueError(f"input must have at least 2 axes, not {x.dim()}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None:
            check_floats(name, parameter, x.shape[1])
    check_same_device(input=x, weight=weight, bias=bias)
    batch, pixels = x.shape[0], math.prod(x.shape[2:])
    votes = batch if by_batch else 1
    mass = x.new_full((), votes if batch * pixels else 0, dtype=working_dtype(x.dtype))
    totals = all_reduce(torch.stack([mass, torch.full_like(mass, batch * pixels)]), group)
    share, count = mass / totals[0].clamp(min=1), totals[1]

    def average(statistic: Tensor) -> Tensor:
        # Each process goes on to use it on its own rows, so the gradients add up as well.
        return sum_gradient(all_reduce(statistic * share, group), group)

    rows = x.reshape(batch, x.shape[1], pixels)
    parameters = [None if p is None else _with_mean_gradient(p, group) for p in (weight, bias)]
    learns = any(p is not None and p.requires_grad for p in parameters)
    if learns and not rows.requires_grad and group_size(group) > 1:
        # Another process's input may need a gradient, and it would wait for our part for ever.
        rows = rows.detach().requires_grad_()
    y, mean, variance = _batch_norm.dispatch(rows, *parameters, float(eps), average)
    return y.reshape(x.shape), mean, variance * (count / (count - 1).clamp(min=1)), count


def _with_mean_gradient(parameter: Tensor, group: Group) -> Tensor:
    wide = widen(parameter)
    return wide.detach() + (sum_gradient(wide, group) - wide.detach()) / group_size(group)


def cumulative_momentum(steps: Tensor, running: Tensor) -> Tensor:
    """Return the momentum that makes `running` the plain mean of all `steps`."""
    return steps.to(working_dtype(running.dtype)).reciprocal()


@torch.no_grad()
def track_statistic(
    name: str, running: Tensor | None, latest: Tensor, momentum: float | Tensor, count: Tensor
) -> None:
    """Move `running` towards `latest`, unless no process had data."""
    if running is not None:
        check_shape(name, running, *latest.shape)
        old = running.to(latest.dtype)
        running.copy_(old.lerp(latest, (count.clamp(max=1) * momentum).to(latest.dtype)))
