"""The cost volume of optical flow in C++."""

from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.image.cost_volume import Pair, summed_windows
from compat.backends._shared.modes import under_transforms
from compat.backends.cpu import backend
from compat.backends.cpu.image._windows import WEIGHTS, window_sums


@backend.kernel("correlation", gives_way=under_transforms)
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
    wide, side = widen(first), 2 * reach + 1
    costs = window_sums(wide, second.to(wide.dtype), WEIGHTS, list(wide.shape), side, list(jump), 1)
    costs = costs.view(wide.shape[0], side, side, *wide.shape[2:])
    return summed_windows(costs, size, stride, padding, dilation).to(first.dtype).contiguous()
