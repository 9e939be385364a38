"""A linear layer's three matmuls, in FP8 or not, and split over processes or not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.compiling import hidden_from_dynamo
from compat._base.precision import working_dtype
from compat._ops import fp8
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops.transformer import collectives
from compat._ops.transformer.collectives import Group
from compat.dispatch import autocast_dtype


class Fp8Plan(NamedTuple):
    """Says how the input, the weight and the output's gradient are scaled.

    While `calibrating`, nothing is quantised, and the first two only record their amaxes.
    """

    input: fp8.Scaling
    weight: fp8.Scaling
    gradient: fp8.Scaling
    calibrating: bool = False


class Parallel(NamedTuple):
    """Says how a linear layer is split over a `group` of processes, if it is.

    The `mode` "column" splits the weight by outputs, and "row" by inputs. With `sequence`, the
    activations outside the pair of such layers are split along axis 0.
    """

    mode: str | None = None
    group: Group = None
    sequence: bool = False


@dataclass(frozen=True)
class MainGrad:
    """Sends the weight's gradient to the `main_grad` of the parameters that form its rows."""

    parameters: Sequence[Any]
    overwrite: bool = False

    def receive(self, gradient: Tensor) -> Tensor | None:
        """Add the gradient to each `main_grad`, or overwrite it, and return autograd's share.

        That is nothing, or zeros where Megatron's hooks wait for a value.
        """
        pieces = gradient.split([len(parameter) for parameter in self.parameters])
        hooked = False
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            if not parameter.requires_grad:
                continue
            if getattr(parameter, "main_grad", None) is None:
                raise RuntimeError(
                    "the weight's gradient is to be added to weight.main_grad, which is not set"
                )
            if self.overwrite or getattr(parameter, "overwrite_main_grad", False):
                parameter.main_grad.copy_(piece)
            else:
                parameter.main_grad.add_(piece)
            if hasattr(parameter, "grad_added_to_main_grad"):
                parameter.grad_added_to_main_grad = True
                hooked = True
        return torch.zeros_like(gradient, dtype=self.parameters[0].dtype) if hooked else None


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Fp8Plan | None,
    parallel: Parallel,
    main_grad: MainGrad | None,
) -> Tensor:
    """Return `x @ weight.T + bias` in the weight's dtype, or autocast's.

    `x` is `[..., in]`, and `weight` is `[out, in]`. With a `plan` the products are in FP8. However
    the layer is split, the bias is added once.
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
    if parallel.mode == "column":
        before = collectives.all_gather if parallel.sequence else collectives.sum_gradient
        x = before(x, parallel.group)
    if parallel.mode != "row":
        return _product(x, weight, bias, dtype, plan, main_grad)
    after = collectives.reduce_scatter if parallel.sequence else collectives.all_reduce
    y = after(_product(x, weight, None, dtype, plan, main_grad), parallel.group)
    return y if bias is None else (y + bias).to(dtype)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """Add `bias` along the last axis of `x`. Under autocast, the result has its dtype."""
    check_floats("input", x, *x.shape[:-1], len(bias))
    check_same_device(input=x, bias=bias)
    y = x + bias
    return y.to(autocast_dtype(x.device.type, y.dtype))


def _product(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    plan: Fp8Plan | None,
    main_grad: MainGrad | None,
) -> Tensor:
    if x.is_meta:  # A dry run has no values to scale.
        plan = None
    if plan is not None and plan.calibrating:
        for scaling, matrix in ((plan.input, x), (plan.weight, weight)):
            if isinstance(scaling, fp8.DelayedScaling):
                scaling.record(fp8.amax(matrix))
        plan = None
    if plan is None and main_grad is None:
        return _plain_product(x, weight, bias, dtype)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y: Tensor = _apply(rows, weight, bias, dtype, plan, main_grad, torch.is_grad_enabled())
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
        dtype: torch.dtype,
        plan: Fp8Plan | None,
        main_grad: MainGrad | None,
        training: bool,
    ) -> Tensor:
        needs_x, needs_weight, *_ = (training and needed for needed in ctx.needs_input_grad)
        ctx.plan, ctx.main_grad = plan, main_grad
        ctx.grad_x_dtype = x.dtype
        ctx.grad_weight_dtype = weight.dtype if main_grad is None else working_dtype(weight.dtype)
        if plan is None:
            x, weight = x.to(dtype), weight.to(dtype)
            ctx.save_for_backward(x if needs_weight else None, weight if needs_x else None)
            return _plain_product(x, weight, bias, dtype)
        x8, x8_t = plan.input.both_ways(x, True, needs_weight)
        weight8, weight8_t = plan.weight.both_ways(weight, True, needs_x)
        assert x8 is not None
        assert weight8 is not None
        ctx.save_for_backward(*_data_and_scale(x8_t), *_data_and_scale(weight8_t))
        return fp8.matmul(x8, weight8, bias, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, _, needs_bias, *_ = ctx.needs_input_grad
        gradients = _plain_gradients if ctx.plan is None else _fp8_gradients
        grad_x, grad_weight = gradients(ctx, grad)
        if grad_weight is not None and ctx.main_grad is not None:
            grad_weight = ctx.main_grad.receive(grad_weight)
        grad_bias = grad.sum(0, dtype=working_dtype(grad.dtype)) if needs_bias else None
        return grad_x, grad_weight, grad_bias, None, None, None, None


_apply = hidden_from_dynamo(_Product.apply)


def _data_and_scale(matrix: fp8.Quantized | None) -> tuple[Tensor | None, Tensor | None]:
    return (None, None) if matrix is None else (matrix.data, matrix.scale)


def _plain_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
    x, weight = ctx.saved_tensors
    wide = working_dtype(grad.dtype)
    with torch.autocast(grad.device.type, enabled=False):
        grad_x = None if weight is None else grad @ weight
        grad_weight = None if x is None else grad.T.to(wide) @ x.to(wide)
    return grad_x, grad_weight


def _fp8_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
    plan, (x, x_scale, weight, weight_scale) = ctx.plan, ctx.saved_tensors
    grad8, grad8_t = plan.gradient.both_ways(grad, weight is not None, x is not None)
    grad_x = grad_weight = None
    if weight is not None:
        weight8 = fp8.Quantized(weight, weight_scale, plan.weight.format)
        grad_x = fp8.matmul(grad8, weight8, None, ctx.grad_x_dtype)
    if x is not None:
        x8 = fp8.Quantized(x, x_scale, plan.input.format)
        grad_weight = fp8.matmul(grad8_t, x8, None, ctx.grad_weight_dtype)
    return grad_x, grad_weight
