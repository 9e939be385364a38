"""Joins a vendor's calls to autograd, so that a second derivative raises and is never dropped."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def differentiable(
    forward: Callable[..., Tensor],
    backward: Callable[..., Sequence[Tensor | None]],
    *inputs: Tensor,
    keeps_inputs: bool = True,
) -> Tensor:
    """Return `forward(*inputs)`, with `backward(grad, *inputs)` as its gradients.

    Both functions are given contiguous tensors. Without `keeps_inputs` the gradients are
    `backward(grad)`, and the inputs' memory is not held for it.
    """
    tensors = [tensor.contiguous() for tensor in inputs]
    result: Tensor = _VendorFunction.apply(forward, backward, keeps_inputs, *tensors)  # type: ignore[no-untyped-call]
    return with_safe_gradient(result)


class _VendorFunction(torch.autograd.Function):
    """Runs a vendor's forward call, and its backward call for the gradients."""

    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, keeps_inputs: bool, *inputs: Tensor) -> Any:
        ctx.gradients = backward
        if keeps_inputs:
            ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast(grad.device.type, enabled=False):
            return None, None, None, *ctx.gradients(grad.contiguous(), *ctx.saved_tensors)


def with_safe_gradient(result: Tensor) -> Tensor:
    """Return the result of a vendor's autograd function, with a hook that mends its gradient.

    The hook makes the gradient contiguous, and makes sure that a second derivative raises.
    """
    if result.requires_grad and not torch.compiler.is_compiling():
        result.register_hook(_safe_gradient)
    return result


def _safe_gradient(grad: Tensor | None) -> Tensor | None:
    if grad is None:
        return None
    grad = grad.contiguous()  # The kernel may read it without regard to strides.
    # `once_differentiable` refuses a second derivative only if this is set, and otherwise drops it.
    needs_mark = torch.is_grad_enabled() and not grad.requires_grad
    return grad.detach().requires_grad_() if needs_mark else grad


def first_order_only(tensor: Tensor) -> Tensor:
    """Return an alias of an input, through which a second derivative raises.

    It is for a vendor's call that would silently drop one.
    """
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor
    return with_safe_gradient(_FirstOrder.apply(tensor))  # type: ignore[no-untyped-call]


class _FirstOrder(torch.autograd.Function):
    """The identity, which can be differentiated only once."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad
