"""What the kernels over mmcv's extension share. It ignores strides and counts in 32 bits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_launch import extension, on_a_gpu


def packed(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def unwritten(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Room for a result of which the CUDA kernel writes every value."""
    return like.new_empty(shape) if on_a_gpu(like) else like.new_zeros(shape)


def largest_magnitude(tensor: Tensor) -> float:
    """Waits for the device. A NaN among the values gives NaN."""
    return float(torch.linalg.vector_norm(tensor.detach(), torch.inf))


def linear(
    name: str,
    x: Tensor,
    tables: Sequence[Tensor],
    shape: Sequence[int],
    *,
    writes_all: bool = True,
    **options: Any,
) -> Tensor:
    """Runs `name_forward(x, *tables, output)`, whose gradient `name_backward` adds up likewise."""

    def forward(wide: Tensor) -> Tensor:
        output = unwritten(wide, shape) if writes_all else wide.new_zeros(shape)
        getattr(extension, f"{name}_forward")(wide, *tables, output, **options)
        return output

    def backward(grad: Tensor) -> list[Tensor]:
        grad_x = grad.new_zeros(given_shape)
        getattr(extension, f"{name}_backward")(grad, *tables, grad_x, **options)
        return [grad_x]

    given_shape = x.shape
    return differentiable(forward, backward, x.float(), keeps_inputs=False).to(x.dtype)
