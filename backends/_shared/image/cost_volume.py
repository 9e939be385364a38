"""The steps of correlation that its plain-torch kernels share."""

from torch import Tensor

from compat._base.padding import pad

Pair = tuple[int, int]


def surround(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Pad maps with `rows` of zeros above and below, and with `columns` on either side."""
    return pad(maps, (columns, columns, rows, rows))


def summed_windows(
    costs: Tensor, size: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    """Sum the costs of single pixels, on the last two axes, over each window."""
    if padding != (0, 0):
        costs = surround(costs, *padding)
    for axis in (-2, -1):
        if (size[axis], stride[axis]) != (1, 1):
            span = dilation[axis] * (size[axis] - 1) + 1
            costs = costs.unfold(axis, span, stride[axis])[..., :: dilation[axis]].sum(-1)
    return costs
