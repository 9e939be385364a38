"""Runs a `BatchNorm1d` and the `ReLU` after it as one C++ kernel, where nothing could notice."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.custom_ops import holds_values
from compat._base.precision import working_dtype
from compat._base.torch_private import (
    has_saved_tensor_hooks,
    is_transformed,
    is_watched,
    only_runs_forward_of,
)
from compat.backends import cpu
from compat.backends.cpu.sparse._norm import Settings, batch_norm, batch_statistics
from compat.dispatch import may_run_outside_dispatch

Step = tuple[str, Any, Callable[[Any], Any]]
_DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.float16


def fused_steps(modules: Mapping[str, Any], input: Any) -> list[Step]:
    """List the name of each module of a sequence, the module, and what to call in its place.

    A ReLU that follows a batch norm has no step of its own, if the norm's step can stand in for it.
    Nothing is fused unless the sequence's `input` is on a CPU.
    """
    steps: list[Step] = [(name, module, module) for name, module in modules.items()]
    if not _may_fuse(input):
        return steps
    for place, (name, norm, _) in reversed(list(enumerate(steps))):
        if _is_stock(norm, nn.BatchNorm1d):
            has_relu = place + 1 < len(steps) and _is_stock(steps[place + 1][1], nn.ReLU)
            relu = steps.pop(place + 1)[1] if has_relu else None
            owns_input = place > 0 and _keeps_no_output(steps[place - 1][1])
            steps[place] = name, norm, partial(_normalise, norm, relu, owns_input)
    return steps


def _may_fuse(input: Any) -> bool:
    if torch.compiler.is_compiling() or is_watched() or is_transformed():
        return False
    if not getattr(getattr(input, "features", input), "is_cpu", False):
        return False
    # A checkpoint's two runs must save the same tensors, though a hook may see only one of them.
    if torch.is_grad_enabled() and has_saved_tensor_hooks():
        return False
    return may_run_outside_dispatch(cpu.backend)


def _is_stock(module: Any, kind: type[nn.Module]) -> bool:
    return type(module) is kind and only_runs_forward_of(module, "torch.nn")


def _keeps_no_output(module: Any) -> bool:
    return getattr(module, "_is_convolution", False) and only_runs_forward_of(module, "compat")


def _normalise(norm: Any, relu: nn.Module | None, owns_input: bool, features: Any) -> Any:
    if not _fits_the_kernel(norm, features):
        output = norm(features)
        return output if relu is None else relu(output)
    rows = features.contiguous()
    of_batch = norm.training or not norm.track_running_stats
    mean, variance = batch_statistics(rows) if of_batch else (norm.running_mean, norm.running_var)
    if norm.training and norm.track_running_stats:
        _update_statistics(norm, mean, variance * (len(rows) / (len(rows) - 1)))
    settings = Settings(norm.eps, relu is not None, of_batch)
    return batch_norm(rows, (mean, variance, norm.weight, norm.bias), settings, owns_input)


def _fits_the_kernel(norm: Any, features: Any) -> bool:
    """Tell whether this is an ordinary call. Torch gets the others, with any error to raise."""
    if not isinstance(features, Tensor) or not features.is_cpu or features.dtype not in _DTYPES:
        return False
    if features.dim() != 2 or features.layout != torch.strided or len(features) < 2:
        return False
    statistics = [norm.running_mean, norm.running_var, norm.num_batches_tracked]
    if any((each is not None) != norm.track_running_stats for each in statistics):
        return False
    if norm.eps <= 0 or any(each is not None and each.requires_grad for each in statistics):
        return False
    lines = [each for each in (norm.weight, norm.bias, *statistics[:2]) if each is not None]
    expected = features.shape[1:], working_dtype(features.dtype), True, True
    return holds_values(features, *lines) and all(
        (each.shape, each.dtype, each.is_cpu, each.is_contiguous()) == expected for each in lines
    )


def _update_statistics(norm: Any, mean: Tensor, unbiased_variance: Tensor) -> None:
    norm.num_batches_tracked.add_(1)
    share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    # Like torch's kernel, this leaves their versions alone, which an earlier call may have saved.
    norm.running_mean.data.mul_(1 - share).add_(mean, alpha=share)
    norm.running_var.data.mul_(1 - share).add_(unbiased_variance, alpha=share)
