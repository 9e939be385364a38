"""A linear layer with a weight for each expert: its three grouped products, in FP8 or not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.compiling import hidden_from_dynamo
from compat._base.precision import working_dtype
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops._joining import join
from compat._ops.experts._fp8 import KeptExperts, calibrate, round_rows, round_weights
from compat._ops.experts.matmul import grouped_matmul, grouped_weight_gradient
from compat._ops.experts.padding import Splits, as_rows, read_splits
from compat._ops.transformer.linear import Fp8Plan
from compat._ops.transformer.main_grad import MainGrad
from compat.backends._shared.experts.groups import Groups, Matrices
from compat.dispatch import autocast_dtype

__all__ = ["KeptExperts", "Settings", "grouped_linear"]

_ALIGNED_WIDTH = 8  # A GPU's grouped product needs rows of 16 bytes.
_MOST_ON_A_CPU = 2**19  # Values in one product of the weights' gradients.
# These have no grouped product into float32, so each expert's is summed straight into `main_grad`.
_ONE_BY_ONE = ("cpu", "cuda")


@dataclass(frozen=True)
class Settings:
    """What a call of `grouped_linear` takes besides its tensors."""

    # How each expert is scaled, in FP8.
    plans: Sequence[Fp8Plan] = ()
    kept: KeptExperts | None = None
    main_grad: MainGrad | None = None
    # If given, backward hands it the function that makes the weights' gradients, `[-1, in]`.
    postpone: Callable[[Callable[[], Tensor | None]], None] | None = None
    # Buffers that receive the result and the input's gradient.
    out: Tensor | None = None
    dgrad_out: Tensor | None = None

    def rounds(self, x: Tensor) -> bool:
        """Tell whether the products are in FP8. A dry run has no values to scale."""
        return bool(self.plans) and not (self.plans[0].calibrating or x.is_meta)


def _grouped_linear(
    x: Tensor,
    splits: Splits,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    settings: Settings,
) -> Tensor:
    """Return each expert's rows of `x` times its weight's transpose, plus its bias.

    `x` is `[..., in]`, with `splits` rows for the experts in turn. Each weight is `[out, in]`, and
    `biases` may be empty. The result is `[..., out]`, in the weights' dtype or autocast's.
    """
    check_floating("inp", x)
    groups = Groups(read_splits("m_splits", splits, len(weights)))
    rows = as_rows(x, "m_splits", groups.sizes)
    outputs, inputs = weights[0].shape
    if rows.shape[1] != inputs:
        raise ValueError(f"inp must have {inputs} features, but is {list(x.shape)}")
    check_same_device(inp=x, weight0=weights[0], out=settings.out, dgrad_out=settings.dgrad_out)
    _check_alike(weights)
    dtype = autocast_dtype(x.device.type, weights[0].dtype)
    _check_buffer("out", settings.out, len(rows), outputs, dtype)
    _check_buffer("dgrad_out", settings.dgrad_out, len(rows), inputs, dtype)
    bias = join(biases).view(len(weights), outputs) if biases else None
    out = settings.out
    if out is not None:  # Its graph must not hold it, or neither would ever be freed.
        settings = replace(settings, out=None)
    if torch.is_grad_enabled():
        y: Tensor = _Products.apply(rows, bias, groups, dtype, settings, *weights)  # type: ignore[no-untyped-call]
    else:  # Autograd takes its time over each weight, even when it records nothing.
        y = _multiply(rows, bias, groups, dtype, settings, weights)[0]
    if out is not None:
        y = out.copy_(y)
    return y if x.dim() == 2 else y.view(*x.shape[:-1], outputs)


grouped_linear = hidden_from_dynamo(_grouped_linear)


def _check_alike(weights: Sequence[Tensor]) -> None:
    first = weights[0].shape, weights[0].device
    for expert, weight in enumerate(weights):
        if (weight.shape, weight.device) != first:
            raise ValueError(
                f"weight{expert} is {list(weight.shape)} on {weight.device}, "
                f"but weight0 is {list(first[0])} on {first[1]}"
            )


def _check_buffer(
    name: str, buffer: Tensor | None, rows: int, columns: int, dtype: torch.dtype
) -> None:
    if buffer is not None:
        check_floats(name, buffer, rows, columns)
        if buffer.dtype != dtype or buffer.requires_grad:
            raise ValueError(f"{name} must have dtype {dtype}, and must not require a gradient")


def _multiply(
    x: Tensor,
    bias: Tensor | None,
    groups: Groups,
    dtype: torch.dtype,
    settings: Settings,
    weights: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
    """Return the output, and the input and the weights as backward's products are to see them."""
    plans = settings.plans
    of_inputs, of_weights = [plan.input for plan in plans], [plan.weight for plan in plans]
    factors: Sequence[Tensor]
    kept_factors: Sequence[Tensor]
    if settings.rounds(x):
        x, kept_x = round_rows(x, groups, of_inputs, dtype)
        find = round_weights if settings.kept is None else settings.kept.get
        factors, kept_factors = map(torch.unbind, find(weights, of_weights, dtype))
    else:
        if plans and not x.is_meta:
            calibrate(x, groups, weights, of_inputs, of_weights)
        x = kept_x = x.to(dtype)
        factors = kept_factors = _contiguous_in(dtype, weights)
    bias = None if bias is None else bias.to(dtype)
    return grouped_matmul(x, Matrices(factors), groups, bias), kept_x, kept_factors


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor | None,
        groups: Groups,
        dtype: torch.dtype,
        settings: Settings,
        *weights: Tensor,
    ) -> Tensor:
        y, kept_x, kept_factors = _multiply(x, bias, groups, dtype, settings, weights)
        needs_x, needs_weights = ctx.needs_input_grad[0], any(ctx.needs_input_grad[5:])
        ctx.save_for_backward(kept_x if needs_weights else None, *(kept_factors if needs_x else ()))
        ctx.groups, ctx.settings, ctx.weight_dtype = groups, settings, weights[0].dtype
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, *factors), groups, settings = ctx.saved_tensors, ctx.groups, ctx.settings
        grad = grad.contiguous()
        grad_x = grad_bias = None
        if ctx.needs_input_grad[1]:
            grad_bias = _sums_of_groups(grad, groups)
        for_x = for_weights = grad
        if settings.rounds(grad):
            scalings = [plan.gradient for plan in settings.plans]
            for_x, for_weights = round_rows(grad, groups, scalings, grad.dtype)
        if factors:
            grad_x = grouped_matmul(for_x, Matrices(factors, transposed=True), groups, None)
            if settings.dgrad_out is not None:
                grad_x = settings.dgrad_out.copy_(grad_x)
        grad_weights: Sequence[Tensor | None] = [None] * len(groups.sizes)
        if x is not None:
            find = partial(_weights_gradients, x, for_weights, groups, ctx.weight_dtype, settings)
            if settings.postpone is not None:
                settings.postpone(lambda: join(found) if (found := find()) else None)
            else:
                grad_weights = find() or grad_weights
            share = settings.main_grad and settings.main_grad.autograds_share()
            if share is not None:
                grad_weights = share.tensor_split(len(groups.sizes))
        return grad_x, grad_bias, None, None, None, *grad_weights


def _contiguous_in(dtype: torch.dtype, weights: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the weights themselves if they fit, and otherwise convert them all in one go."""
    if all(weight.dtype == dtype and weight.is_contiguous() for weight in weights):
        return weights
    return join(weights).to(dtype).contiguous().view(len(weights), *weights[0].shape).unbind()


def _sums_of_groups(grad: Tensor, groups: Groups) -> Tensor:
    """Sum each group's rows, as a product with ones, which needs no atomic addition."""
    ones = grad.new_ones(len(grad), _ALIGNED_WIDTH)
    return grouped_weight_gradient(ones, grad, groups, grad.dtype)[..., 0].contiguous()


def _weights_gradients(
    x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype, settings: Settings
) -> list[Tensor]:
    """Return each weight's gradient, or nothing if they go to `main_grad`."""
    if settings.main_grad is not None:
        _add_to_main_grad(x, grad, groups, settings.main_grad)
        return []
    gradients: list[Tensor] = []
    for run in _runs_of_experts(x, grad, groups):
        gradients += grouped_weight_gradient(*run, x.dtype).to(dtype).unbind()
    return gradients


def _add_to_main_grad(x: Tensor, grad: Tensor, groups: Groups, main_grad: MainGrad) -> None:
    if x.device.type in _ONE_BY_ONE:
        grads, inputs = grad.split(groups.sizes), x.split(groups.sizes)
        for weight, own_grad, own_x in zip(main_grad.parameters, grads, inputs, strict=True):
            MainGrad([weight], main_grad.overwrite).add_product(own_grad, own_x)
    else:
        gradients = grouped_weight_gradient(x, grad, groups, working_dtype(x.dtype))
        main_grad.add(gradients.flatten(0, 1))


def _runs_of_experts(
    x: Tensor, grad: Tensor, groups: Groups
) -> Iterator[tuple[Tensor, Tensor, Groups]]:
    """Yield the rows of all experts at once, or on a CPU those of a few at a time.

    There a large result would be fresh memory on every call, whose pages the system must zero.
    """
    step = max(_MOST_ON_A_CPU // max(x.shape[1] * grad.shape[1], 1), 1)
    if not x.is_cpu or step >= len(groups.sizes):
        yield x, grad, groups
        return
    end = 0
    for first in range(0, len(groups.sizes), step):
        sizes = groups.sizes[first : first + step]
        start, end = end, end + sum(sizes)
        yield x[start:end], grad[start:end], Groups(sizes)
