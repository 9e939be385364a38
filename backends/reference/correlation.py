import itertools

import torch
from torch import Tensor
from torch.nn import functional

from compat.backends._precision import widen
from compat.backends.reference import backend

_Pair = tuple[int, int]


@backend.kernel("correlation")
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
    height, width = first.shape[2:]
    wide, side = widen(first), 2 * reach + 1
    moved = _surround(second.to(wide.dtype), reach * jump[0], reach * jump[1])
    corners = itertools.product(*(range(0, side * step, step) for step in jump))
    # One displacement at a time, so that only one product of the maps is ever held.
    costs = [(wide * moved[..., y : y + height, x : x + width]).sum(1) for y, x in corners]
    volume = _surround(torch.stack(costs, 1), *padding)
    for axis in range(2):
        span = dilation[axis] * (size[axis] - 1) + 1
        volume = volume.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]].sum(-1)
    return torch.unflatten(volume.to(first.dtype), 1, (side, side)).contiguous()


def _surround(x: Tensor, rows: int, columns: int) -> Tensor:
    return functional.pad(x, (columns, columns, rows, rows))
