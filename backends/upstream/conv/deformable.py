"""Deformable convolution, with a mask or without, by mmcv's modulated kernel.

Unlike its plain kernel, that one takes any batch and any size of map.
"""

import math
from typing import Any

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.checking import rounds_positions
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu

_LONGEST_IN_FLOAT16 = 512  # On a longer side, a place would be rounded by up to a quarter pixel.


def _values_made(x: Tensor, offset: Tensor, weight: Tensor) -> int:
    """Return the size of one image's columns, or of the output if that is larger."""
    columns, outputs = x.shape[1] * math.prod(weight.shape[2:]), len(x) * len(weight)
    return max(columns, outputs) * math.prod(offset.shape[2:])


def _is_in_16_bits(*args: Any) -> bool:
    """Tell whether the result is. mmcv would round its samples' places, or multiply in float32."""
    return args[-1] in (torch.float16, torch.bfloat16)


def _runs_in_float16(x: Tensor, offset: Tensor, *others: Any) -> bool:
    """Tell whether all is cast to the offsets' float16, as mmcv itself does under autocast."""
    is_half = offset.dtype == others[-1] == torch.float16
    return is_half and on_a_gpu(x) and max(x.shape[2:]) <= _LONGEST_IN_FLOAT16


@mmcv_kernel(
    "deform_conv",
    on_cpu=True,
    declines=declines_if_deterministic,
    values_made=_values_made,
    uses_tf32=tf32.in_matmuls,
    **after_triton("a GPU's 16-bit calls", _is_in_16_bits),
)
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    options = {"group": groups, "deformable_group": deform_groups, "with_bias": False}
    pairs = {"kernel": weight.shape[2:], "stride": stride, "pad": padding, "dilation": dilation}
    for name, (down, across) in pairs.items():
        options |= {f"{name}_h": down, f"{name}_w": across}

    def forward(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        output = x.new_empty(len(x), len(weight), *offset.shape[2:])
        no_bias, ones, columns = (x.new_empty(0) for _ in range(3))
        mmcv_extension.modulated_deform_conv_forward(
            x, weight, no_bias, ones, offset, mask, output, columns, **options
        )
        return output

    def backward(
        grad: Tensor, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor
    ) -> list[Tensor]:
        grad_x, grad_weight, grad_offset, grad_mask = map(
            torch.zeros_like, (x, weight, offset, mask)
        )
        no_bias, ones, columns = (grad.new_empty(0) for _ in range(3))
        # It would turn a NaN into an index, which forward does not.
        given = x, weight, no_bias, ones, offset.nan_to_num(torch.inf), mask, columns
        filled = grad_x, grad_weight, no_bias, grad_offset, grad_mask
        mmcv_extension.modulated_deform_conv_backward(*given, *filled, grad, **options)
        return [grad_x, grad_weight, grad_offset, grad_mask]

    working = torch.float16 if _runs_in_float16(x, offset, dtype) else torch.float32
    mask = torch.ones_like(offset[:, ::2], dtype=working) if mask is None else mask
    inputs = (tensor.to(working) for tensor in (x, weight, offset, mask))
    output = differentiable(forward, backward, *inputs)
    return (output if bias is None else output + bias.to(working)[:, None, None]).to(dtype)


rounds_positions[deform_conv] = _runs_in_float16
