"""MapTR's `GeometricKernelAttention`. Both entries ignore `im2col_step`."""

import torch
from torch import Tensor

from compat._ops.attention.geometric_kernel import geometric_kernel_attention
from compat._shared.gradients import gradients_of

__all__ = ["geometric_kernel_attn_cuda_backward", "geometric_kernel_attn_cuda_forward"]


@torch.no_grad()
def geometric_kernel_attn_cuda_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    im2col_step: int,
) -> Tensor:
    """Return each query's weighted sum of pixels, as `[batch, queries, heads * depth]`."""
    tables = spatial_shapes, level_start_index
    # Detached, it is no view, which an autograd function's caller could not write to.
    return geometric_kernel_attention(value, *tables, sampling_loc, attn_weight).detach()


def geometric_kernel_attn_cuda_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    """Return the gradients of `value` and `attn_weight`, from that of the result."""
    inputs = value, spatial_shapes, level_start_index, sampling_loc, attn_weight
    return list(gradients_of(geometric_kernel_attention, inputs, grad_output))
