"""The cost volume of optical flow, one displacement at a time."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.image.cost_volume import Pair, summed_windows, surround
from compat.backends.reference import backend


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
    """Return the sum of products of each window of `first` with displaced ones of `second`.

    `compat._ops.image.correlation` states the contract. Here `size` is its `kernel_size` and `jump`
    its `dilation_patch`, and all settings but `reach` are (y, x) pairs.
    """
    height, width = first.shape[2:]
    wide = widen(first)
    moved = surround(second.to(wide.dtype), reach * jump[0], reach * jump[1])
    tops, lefts = (range(0, (2 * reach + 1) * step, step) for step in jump)

    def line_of_costs(top: int) -> Tensor:
        # One displacement at a time, so that only one product of the maps is ever held.
        windows = [moved[..., top : top + height, left : left + width] for left in lefts]
        return torch.stack([(wide * window).sum(1) for window in windows], 1)

    costs = torch.stack([line_of_costs(top) for top in tops], 1)
    return summed_windows(costs, size, stride, padding, dilation).to(first.dtype).contiguous()
