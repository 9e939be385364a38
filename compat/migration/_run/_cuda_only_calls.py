"""Calls that torch accepts on a GPU and refuses on the CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._base.torch_private import check_norm_input

_histc, _unsynchronised = torch.histc, nn.SyncBatchNorm.forward


def histc(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Return `torch.histc`'s histogram, of integers too, which only a GPU would otherwise count."""
    if input.is_floating_point():
        return _histc(input, *args, **kwargs)
    return _histc(input.double(), *args, **kwargs).to(input.dtype)


def sync_batch_norm_forward(norm: Any, input: Tensor) -> Tensor:
    """Return what `nn.SyncBatchNorm.forward` gives on GPUs, for an input on the CPU."""
    if not (norm.training and torch.distributed.is_initialized()):
        return _unsynchronised(norm, input)
    from compat._ops.image.sync_batch_norm import (
        cumulative_momentum,
        sync_batch_norm,
        track_statistic,
    )

    check_norm_input(norm, input)
    last = input.movedim(1, -1)  # As rows, every value weighs the same, whatever a rank's shape.
    output, mean, variance, count = sync_batch_norm(
        last.flatten(0, -2), norm.weight, norm.bias, norm.eps, norm.process_group, True
    )
    if norm.track_running_stats:
        steps = norm.num_batches_tracked.add_(1)
        momentum = norm.momentum
        if momentum is None:
            momentum = cumulative_momentum(steps, norm.running_mean)
        track_statistic("running_mean", norm.running_mean, mean, momentum, count)
        track_statistic("running_var", norm.running_var, variance, momentum, count)
    return output.reshape(last.shape).movedim(-1, 1).contiguous()
