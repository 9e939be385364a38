"""A batch norm and its ReLU in one pass, for eager calls on plain tensors.

It is no op's kernel: wherever it does not apply, torch's own modules run.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.custom_ops import holds_values
from compat._base.torch_private import any_requires_grad, is_transformed
from compat.backends.cpu._native import native


class Settings(NamedTuple):
    """What a call takes besides its tensors."""

    eps: float
    relu: bool
    # Whether the mean and the variance are those of the rows, and so pass gradients on to them.
    of_batch: bool


def batch_statistics(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's mean and biased variance, in at least float32 and without gradients."""
    statistics: tuple[Tensor, Tensor] = native().batch_statistics(rows)
    return statistics


def batch_norm(
    rows: Tensor, lines: Sequence[Tensor | None], settings: Settings, may_overwrite: bool
) -> Tensor:
    """Normalise contiguous `[rows, channels]`.

    Args:
        rows: The features.
        lines: The mean, the variance, the weight and the bias, each `[channels]` in the working
            dtype. The last two may be `None`.
        settings: The other arguments.
        may_overwrite: Whether nothing else holds `rows`, so that the result can take its memory.
    """
    if may_overwrite and not (torch.is_grad_enabled() and any_requires_grad(rows, *lines)):
        native().batch_norm(rows, *lines, settings.eps, settings.relu, True)
        return rows
    output: Tensor = _BatchNorm.apply(rows, *lines, settings)  # type: ignore[no-untyped-call]
    return output


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        settings: Settings,
    ) -> Tensor:
        # Running statistics may move on before backward.
        ctx.save_for_backward(rows, mean.clone(), variance.clone(), weight, bias)
        ctx.settings = settings
        output: Tensor = native().batch_norm(
            rows, mean, variance, weight, bias, settings.eps, settings.relu, False
        )
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        is_followed = torch.is_grad_enabled() or torch.compiler.is_compiling() or is_transformed()
        if is_followed or not holds_values(grad):
            return _torchs_gradients(ctx, grad)
        of_rows, of_weight, of_bias = native().batch_norm_backward(
            grad.contiguous(), *ctx.saved_tensors, *ctx.settings
        )
        found = zip(
            (of_rows, None, None, of_weight, of_bias, None), ctx.needs_input_grad, strict=True
        )
        return tuple(each if is_needed else None for each, is_needed in found)


def _torchs_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Return the gradients through torch's own ops, which have derivatives and can be traced."""
    rows, mean, variance, weight, bias = saved = ctx.saved_tensors
    eps, relu, of_batch = ctx.settings
    if of_batch:
        mean = variance = None
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        output = functional.batch_norm(rows, mean, variance, weight, bias, of_batch, eps=eps)
        output = output.relu() if relu else output
    wanted = [saved[place] for place, is_needed in enumerate(ctx.needs_input_grad) if is_needed]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=keeps_graph))
    return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)
