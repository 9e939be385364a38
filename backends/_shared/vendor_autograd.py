"""Autograd for a vendor's pair of calls, one forward and one backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._shared.layout import guarded


def differentiable(
    forward: Callable[..., Tensor],
    backward: Callable[..., Sequence[Tensor | None]],
    *inputs: Tensor,
    keeps_inputs: bool = True,
) -> Tensor:
    """`forward(*inputs)`, whose gradients are `backward(grad, *inputs)`. All are contiguous.

    Without `keeps_inputs` they are `backward(grad)`, and the inputs' memory is not held for it.
    """
    tensors = [tensor.contiguous() for tensor in inputs]
    result: Tensor = _Pair.apply(forward, backward, keeps_inputs, *tensors)  # type: ignore[no-untyped-call]
    return guarded(result)


class _Pair(torch.autograd.Function):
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
