"""The cost volume of optical flow, with one product for each row of displacements."""

from torch import Tensor

from compat.backends._shared.image.cost_volume import Pair
from compat.backends.onnx import backend
from compat.backends.onnx._graph import arange, concat, constant, given, run
from compat.backends.onnx.image._maps import filtered, surrounded


@backend.kernel("correlation")
def correlation(
    first: Tensor,
    second: Tensor,
    size: Pair,
    reach: int,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    jump: Pair,
) -> Tensor:
    maps, side = given(first), 2 * reach + 1
    height, width, (down, across) = maps.size(2), maps.size(3), (reach * step for step in jump)
    columns = arange(side)[:, None] * jump[1] + arange(width)
    moved = surrounded(given(second), across, across, down, down).take(columns, 3)
    lines = [
        (maps[:, :, :, None] * moved[:, :, top : height + top]).sum(1).permute(0, 2, 1, 3)
        for top in range(0, side * jump[0], jump[0])
    ]
    costs = surrounded(concat(lines, 1), padding[1], padding[1], padding[0], padding[0])
    if (*size, *stride) != (1, 1, 1, 1):
        ones = constant([[1.0] * size[1]] * size[0])
        costs = filtered(costs, ones, strides=list(stride), dilations=list(dilation))
    sides = [
        (first.shape[2 + i] + 2 * padding[i] - dilation[i] * (size[i] - 1) - 1) // stride[i] + 1
        for i in range(2)
    ]
    volume = costs.reshape(maps.size(0), side, side, costs.size(2), costs.size(3))
    return run(volume, (first.shape[0], side, side, *sides), first.dtype)
