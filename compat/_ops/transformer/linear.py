"""A linear layer's three matmuls, in FP8 or not, and split over processes or not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.compiling import hidden_from_dynamo
from compat._base.named_tuples import replaced
from compat._base.precision import working_dtype
from compat._ops import fp8
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops.transformer import collectives
from compat._ops.transformer.collectives import Group
from compat._ops.transformer.main_grad import MainGrad as MainGrad
from compat.dispatch import autocast_dtype


class Fp8Plan(NamedTuple):
    """Says how the input, the weight and the output's gradient are scaled.

    While `calibrating`, nothing is quantised, and the first two only record their amaxes. `fast`
    says whether a GPU may shorten the sums of the output, the input's gradient and the weight's.
    """

    input: fp8.Scaling
    weight: fp8.Scaling
    gradient: fp8.Scaling
    calibrating: bool = False
    power_of_two: bool = False  # Of the scales of all three matrices' tiles.
    fast: tuple[bool, ...] = (False, False, False)

    def multiply(
        self, product: int, a: Any, b: Any, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """Return `fp8.matmul` of two quantised matrices, for the `product`-th of those three."""
        return fp8.matmul(a, b, bias, dtype, self.power_of_two, self.fast[product])


class Parallel(NamedTuple):
    """Says how a linear layer is split over a `group` of processes, if it is.

    The `mode` "column" splits the weight by outputs, and "row" by inputs. With `sequence`, the
    activations outside the pair of such layers are split along axis 0.
    """

    mode: str | None = None
    group: Group = None
    sequence: bool = False


# It is given a function that makes the weight's gradient, or puts it in `main_grad` and gives None.
Postpone = Callable[[Callable[[], Tensor | None]], None]


class _Settings(NamedTuple):
    dtype: torch.dtype
    plan: Fp8Plan | None
    main_grad: MainGrad | None
    postpone: Postpone | None


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Fp8Plan | None,
    parallel: Parallel,
    main_grad: MainGrad | None,
    postpone: Postpone | None = None,
) -> Tensor:
    """Return `x @ weight.T + bias` in the weight's dtype, or autocast's.

    `x` is `[..., in]`, and `weight` is `[out, in]`. With a `plan` the products are in FP8. However
    the layer is split, the bias is added once. With `postpone`, backward hands the weight's
    gradient over unmade.
    """
    check_floating("input", x)
    check_floating("weight", weight)
    least_axes = 2 if parallel.sequence and parallel.mode is not None else 1
    if x.dim() < least_axes:
        raise ValueError(f"input has too few axes: {list(x.shape)}")
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"input must have {weight.shape[1]} features, but is {list(x.shape)}")
    check_same_device(input=x, weight=weight, bias=bias)
    dtype = autocast_dtype(x.device.type, weight.dtype)
    settings = _Settings(dtype, plan, main_grad, postpone)
    if parallel.mode == "column":
        before = collectives.all_gather if parallel.sequence else collectives.sum_gradient
        x = before(x, parallel.group)
    if parallel.mode != "row":
        return _product(x, weight, bias, settings)
    after = collectives.reduce_scatter if parallel.sequence else collectives.all_reduce
    y = after(_product(x, weight, None, settings), parallel.group)
    return y if bias is None else (y + bias).to(dtype)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """Add `bias` along the last axis of `x`. Under autocast, the result has its dtype."""
    check_floats("input", x, *x.shape[:-1], len(bias))
    check_same_device(input=x, bias=bias)
    y = x + bias
    return y.to(autocast_dtype(x.device.type, y.dtype))


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, settings: _Settings) -> Tensor:
    plan = None if x.is_meta else settings.plan  # A dry run has no values to scale.
    if plan is not None and plan.calibrating:
        for scaling, matrix in ((plan.input, x), (plan.weight, weight)):
            if isinstance(scaling, fp8.DelayedScaling):
                scaling.record(fp8.amax(matrix))
        plan = None
    if plan is None and settings.main_grad is None and settings.postpone is None:
        return _plain_product(x, weight, bias, settings.dtype)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y: Tensor = _apply(rows, weight, bias, replaced(settings, plan=plan), torch.is_grad_enabled())
    return y.reshape(*x.shape[:-1], len(weight))


def _plain_product(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    bias = None if bias is None else bias.to(dtype)
    return torch.nn.functional.linear(x.to(dtype), weight.to(dtype), bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        settings: _Settings,
        training: bool,
    ) -> Tensor:
        needs_x, needs_weight, *_ = (training and needed for needed in ctx.needs_input_grad)
        dtype, plan = settings.dtype, settings.plan
        ctx.settings, ctx.x_dtype, ctx.weight_dtype = settings, x.dtype, weight.dtype
        if plan is None:
            x, weight = x.to(dtype), weight.to(dtype)
            ctx.save_for_backward(x if needs_weight else None, weight if needs_x else None)
            return _plain_product(x, weight, bias, dtype)
        x8, x8_t = plan.input.both_ways(x, True, needs_weight)
        weight8, weight8_t = plan.weight.both_ways(weight, True, needs_x)
        ctx.save_for_backward(*_data_and_scale(x8_t), *_data_and_scale(weight8_t))
        return plan.multiply(0, x8, weight8, bias, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, needs_weight, needs_bias, *_ = ctx.needs_input_grad
        _, plan, main_grad, postpone = ctx.settings
        grad_x, weights_gradient = (_plain_gradients if plan is None else _fp8_gradients)(ctx, grad)
        grad_weight = None
        if needs_weight:
            grad_weight = weights_gradient() if postpone is None else postpone(weights_gradient)
            if main_grad is not None:
                grad_weight = main_grad.autograds_share()
        grad_bias = grad.sum(0, dtype=working_dtype(grad.dtype)) if needs_bias else None
        return grad_x, grad_weight, grad_bias, None, None


@hidden_from_dynamo
def _apply(*args: Any) -> Any:
    return _Product.apply(*args)  # type: ignore[no-untyped-call]


# The input's gradient, and the function that makes the weight's.
_Gradients = tuple[Tensor | None, Callable[[], Tensor | None]]


def _data_and_scale(matrix: fp8.Quantized | None) -> tuple[Tensor | None, Tensor | None]:
    return (None, None) if matrix is None else (matrix.data, matrix.scale)


def _plain_gradients(ctx: Any, grad: Tensor) -> _Gradients:
    (x, weight), main_grad = ctx.saved_tensors, ctx.settings.main_grad

    def weights_gradient() -> Tensor | None:
        if main_grad is None:
            return _outside_autocast(grad.T, x)
        main_grad.add_product(grad, x)
        return None

    return None if weight is None else _outside_autocast(grad, weight), weights_gradient


def _outside_autocast(left: Tensor, right: Tensor) -> Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return left.detach() @ right.detach()


def _fp8_gradients(ctx: Any, grad: Tensor) -> _Gradients:
    plan: Fp8Plan = ctx.settings.plan
    main_grad = ctx.settings.main_grad
    (x, x_scale, weight, weight_scale), weight_dtype = ctx.saved_tensors, ctx.weight_dtype
    grad8, grad8_t = plan.gradient.both_ways(grad, weight is not None, x is not None)

    def weights_gradient() -> Tensor | None:
        x8 = fp8.Quantized(x, x_scale, plan.input.format)
        if main_grad is None:
            return plan.multiply(2, grad8_t, x8, None, weight_dtype)
        main_grad.add(plan.multiply(2, grad8_t, x8, None, working_dtype(weight_dtype)))
        return None

    if weight is None:
        return None, weights_gradient
    weight8 = fp8.Quantized(weight, weight_scale, plan.weight.format)
    return plan.multiply(1, grad8, weight8, None, ctx.x_dtype), weights_gradient
