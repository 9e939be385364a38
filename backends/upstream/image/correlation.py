"""The correlation of two feature maps by mmcv."""

import math

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_kernel import MOST_LAUNCH_ROWS, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension

_Size = tuple[int, int]
_MOST_REACH = 54  # Backward holds a gradient for each displacement in 48 KB of shared memory.


def _padded_sides(first: Tensor, padding: _Size) -> _Size:
    return first.shape[2] + 2 * padding[0], first.shape[3] + 2 * padding[1]


def _values_made(first: Tensor, reach: int, padding: _Size) -> int:
    return len(first) * (2 * reach + 1) ** 2 * math.prod(_padded_sides(first, padding))


@mmcv_kernel(
    "correlation",
    values_made=_values_made,
    limits=[
        Limit(
            f"padded maps with sides up to {MOST_LAUNCH_ROWS:,}",
            lambda first, padding: max(_padded_sides(first, padding)) <= MOST_LAUNCH_ROWS,
        ),
        Limit(f"displacements up to {_MOST_REACH}", lambda reach: reach <= _MOST_REACH),
    ],
)
def correlation(
    first: Tensor,
    second: Tensor,
    size: _Size,
    reach: int,
    stride: _Size,
    padding: _Size,
    dilation: _Size,
    jump: _Size,
) -> Tensor:
    patch = (2 * reach + 1,) * 2
    options = *size, *patch, *padding, *dilation, *jump, *stride
    sides = [
        (first.shape[2 + axis] + 2 * padding[axis] - dilation[axis] * (size[axis] - 1) - 1)
        // stride[axis]
        + 1
        for axis in range(2)
    ]

    def forward(first: Tensor, second: Tensor) -> Tensor:
        output = first.new_zeros(len(first), *patch, *sides)
        mmcv_extension.correlation_forward(first, second, output, *options)
        return output

    def backward(grad: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(first), torch.zeros_like(second)]
        mmcv_extension.correlation_backward(grad, first, second, *grads, *options)
        return grads

    return differentiable(forward, backward, first.float(), second.float()).to(first.dtype)
