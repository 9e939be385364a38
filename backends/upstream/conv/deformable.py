"""Deformable convolution, with a mask or without, by mmcv's modulated kernel.

Unlike its plain kernel, that one takes any batch and any size of map.
"""

import math
from collections.abc import Iterator
from importlib.util import find_spec

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.compiling import outside_the_graph
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu

_FAR = 2.0**30  # Off every map, and still an int32.


def _values_made(x: Tensor, offset: Tensor, weight: Tensor) -> int:
    """Return the size of one image's columns, or of the output if that is larger."""
    columns, outputs = x.shape[1] * math.prod(weight.shape[2:]), len(x) * len(weight)
    return max(columns, outputs) * math.prod(offset.shape[2:])


@outside_the_graph
def _has_triton(gpu: int) -> bool:
    """Tell whether our Triton kernels could run on the GPU with this index."""
    # An older GPU would be left with plain torch, which is slower still.
    is_recent = gpu < 0 or torch.cuda.get_device_capability(gpu) >= (8, 0)
    return is_recent and find_spec("triton") is not None


def _gives_way(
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
) -> Iterator[str]:
    is_half = dtype in (torch.float16, torch.bfloat16)
    if is_half and on_a_gpu(x) and _has_triton(x.get_device()):
        yield "mmcv rounds its samples' places in 16 bits, and multiplies slowly in float32"


@mmcv_kernel(
    "deform_conv",
    on_cpu=True,
    declines=declines_if_deterministic,
    values_made=_values_made,
    gives_way=_gives_way,
    uses_tf32=tf32.in_matmuls,
    note="it leaves 16-bit calls on a GPU to Triton",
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
        given = x, weight, no_bias, ones, offset, mask, columns
        filled = grad_x, grad_weight, no_bias, grad_offset, grad_mask
        mmcv_extension.modulated_deform_conv_backward(*given, *filled, grad, **options)
        return [grad_x, grad_weight, grad_offset, grad_mask]

    # mmcv's backward would turn a NaN into an index.
    offset = offset.float().nan_to_num(_FAR).clamp(-_FAR, _FAR)
    mask = torch.ones_like(offset[:, ::2]) if mask is None else mask.float()
    output = differentiable(forward, backward, x.float(), weight.float(), offset, mask)
    return (output if bias is None else output + bias.float()[:, None, None]).to(dtype)
