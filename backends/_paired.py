"""Autograd for a vendor's pair of calls, one forward and one backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._layout import guarded


def differentiable(
    forward: Callable[..., Tensor], backward: Callable[..., Sequence[Tensor]], *inputs: Tensor
) -> Tensor:
    """`forward(*inputs)`, whose gradients are `backward(grad, *inputs)`. All are contiguous."""
    tensors = map(Tensor.contiguous, inputs)
    return guarded(_Pair.apply(forward, backward, *tensors))  # type: ignore[no-untyped-call]


class _Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, *inputs: Tensor) -> Any:
        ctx.gradients = backward
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast(grad.device.type, enabled=False):
            return None, None, *ctx.gradients(grad.contiguous(), *ctx.saved_tensors)
