"""Row counts that a compiled program learns only as it runs, such as a cloud's voxels."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.precision import widen
from compat._base.torch_private import (
    check_as_it_runs,
    depends_on_values,
    trace_of,
    wrap_batch_norms_size_check,
    wrap_traced_batch_norm,
)

# The programs in which one of our ops finds rows. Batch norm is torch's own in all others.
_traces: WeakSet[object] = WeakSet()


def found_rows(given: int) -> Any:
    """Return, in an op's fake, the number of rows that it makes of `given` rows."""
    if is_known(given == 0):
        return 0
    _let_batch_norm_take_them()
    rows = torch.library.get_ctx().new_dynamic_size()
    _traces.add(trace_of(rows))
    return rows


@cache
def _let_batch_norm_take_them() -> None:
    """Answer the two questions with which torch's batch norm would end the tracing of such rows.

    It asks whether there are none, and in training whether there is one. Nearly every sparse layer
    has a norm after it, which the model calls itself. Other programs go on as before.
    """
    wrap_batch_norms_size_check(_check_training_rows)
    wrap_traced_batch_norm(_batch_norm)


def _has_found_rows(shape: Sequence[int]) -> bool:
    return any(trace_of(size) in _traces and depends_on_values(size) for size in shape)


def _check_training_rows(original: Callable[..., None], size: Sequence[int]) -> None:
    if _has_found_rows(size):
        check_as_it_runs(math.prod([size[0], *size[2:]]) > 1)
    else:
        original(size)


def _batch_norm(
    original: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if not _has_found_rows(x.shape):
        return original(x, weight, bias, mean, variance, training, momentum, eps, cudnn_enabled)
    if training or mean is None or variance is None:
        check_as_it_runs(x.numel() > 0)
        return original(x, weight, bias, mean, variance, training, momentum, eps, cudnn_enabled)
    by_channel = -1, *[1] * (x.dim() - 2)
    scale = (widen(variance) + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    y = (widen(x) - mean.view(by_channel)) * scale.view(by_channel)
    return (y if bias is None else y + bias.view(by_channel)).to(x.dtype)
