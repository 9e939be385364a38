import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, UP_TO_FLOAT32, unfit, unfit_launch
from compat.backends.upstream._mmcv_launch import extension

_Pair = tuple[int, int]
_REACH = 54  # Backward holds a gradient for each displacement in 48 KB of shared memory.


def _declines(
    first: Tensor, second: Tensor, size: _Pair, reach: int, stride: _Pair, padding: _Pair, *_: Any
) -> Iterator[str]:
    sides = [side + 2 * more for side, more in zip(first.shape[2:], padding, strict=True)]
    yield from unfit(first, second, made=len(first) * (2 * reach + 1) ** 2 * math.prod(sides))
    yield from unfit_launch(max(sides))
    if reach > _REACH:
        yield f"the displacement is over {_REACH}"


@backend.kernel(
    "correlation",
    declines=_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; displacements up to {_REACH}",
)
def correlation(
    first: Tensor,
    second: Tensor,
    size: _Pair,
    reach: int,
    stride: _Pair,
    padding: _Pair,
    dilation: _Pair,
    jump: _Pair,
) -> Tensor:
    patch = (2 * reach + 1,) * 2
    options = *size, *patch, *padding, *dilation, *jump, *stride
    sides = [
        (first.shape[2 + axis] + 2 * padding[axis] - dilation[axis] * (size[axis] - 1) - 1)
        // stride[axis]
        + 1
        for axis in range(2)
    ]

    def forward(*maps: Tensor) -> Tensor:
        output = maps[0].new_zeros(len(first), *patch, *sides)
        extension.correlation_forward(*maps, output, *options)
        return output

    def backward(grad: Tensor, *maps: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(tensor) for tensor in maps]
        extension.correlation_backward(grad, *maps, *grads, *options)
        return grads

    return differentiable(forward, backward, first.float(), second.float()).to(first.dtype)
