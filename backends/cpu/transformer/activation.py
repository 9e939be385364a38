"""Activations in C++, plain or gated."""

from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.transformer import activation as shared
from compat.backends._shared.transformer.activation import ACTIVATIONS
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@library_op("activation_backward", fake=shared.new_gradient)
def _activation_backward(grad: Tensor, x: Tensor, function: str, gated: bool) -> Tensor:
    return native().activation_backward(*dense(grad, x), ACTIVATIONS.index(function), gated)


@backend.kernel("activation")
@library_op(
    "activation",
    fake=shared.new_output,
    save=shared.save,
    backward=partial(shared.backward, _activation_backward),
)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    return native().activation(x.contiguous(), ACTIVATIONS.index(function), gated, dtype)
