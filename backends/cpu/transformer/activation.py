from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.transformer import activation as shared
from compat.backends._shared.transformer.activation import ACTIVATIONS
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


def _backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    return shared.backward(_activation_backward, ctx, *grads)


@backend.kernel("activation")
@library_op("activation", fake=shared.new_output, save=shared.save, backward=_backward)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    return native().activation(x.contiguous(), ACTIVATIONS.index(function), gated, dtype)


@library_op("activation_backward", fake=shared.new_gradient)
def _activation_backward(grad: Tensor, x: Tensor, function: str, gated: bool) -> Tensor:
    return native().activation_backward(*dense(grad, x), ACTIVATIONS.index(function), gated)
