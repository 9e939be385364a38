"""Prepares tensors for mmcv's extension, and runs those of its ops that are linear."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu


def contiguous_float(tensor: Tensor) -> Tensor:
    """Return a tensor in float32 and contiguous, since mmcv ignores strides."""
    return tensor.float().contiguous()


def as_moved(tensor: Tensor) -> Tensor:
    """Return the view for a kernel that only moves values, whose float16 serves bfloat16 too."""
    return tensor.view(torch.float16) if tensor.dtype == torch.bfloat16 else tensor


def new_result(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Allocate a result of which the CUDA kernel writes every value. Off a GPU it is zeroed."""
    return like.new_empty(shape) if on_a_gpu(like) else like.new_zeros(shape)


def largest_magnitude(tensor: Tensor) -> float:
    """Return the largest absolute value, or NaN if there is one. It waits for the device."""
    return float(torch.linalg.vector_norm(tensor.detach(), torch.inf))


def run_linear_op(
    name: str,
    x: Tensor,
    tables: Sequence[Tensor],
    shape: Sequence[int],
    *,
    writes_all: bool = True,
    **options: Any,
) -> Tensor:
    """Run one of mmcv's ops that is linear in `x`, with its gradient, in float32.

    It calls `<name>_forward(x, *tables, output, **options)` on an output of that `shape`, and
    `<name>_backward` likewise. Unless forward `writes_all` of its output, that starts as zeros.
    """
    given_shape = x.shape

    def forward(wide: Tensor) -> Tensor:
        output = new_result(wide, shape) if writes_all else wide.new_zeros(shape)
        getattr(mmcv_extension, f"{name}_forward")(wide, *tables, output, **options)
        return output

    def backward(grad: Tensor) -> list[Tensor]:
        grad_x = grad.new_zeros(given_shape)
        getattr(mmcv_extension, f"{name}_backward")(grad, *tables, grad_x, **options)
        return [grad_x]

    return differentiable(forward, backward, x.float(), keeps_inputs=False).to(x.dtype)
