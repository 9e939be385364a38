"""Reductions over groups by mx_driving's `scatter_add`, `scatter_mean` and `scatter_max`.

Each waits for the device, to read the largest index. Their gradients are plain gathers.

None checks its index, and a stray one would write outside the result.
"""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.scatter.reduce import (
    PICKS,
    UNTRANSFORMED,
    Reduced,
    as_scatter,
    group_sizes,
    ranks_of,
    sum_by,
    take_winners,
)
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, missing_from_driving
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.scatter._largest import MOST_ROWS, first_largest_or_none

_CALLS = {"sum": "scatter_add", "mean": "scatter_mean", "min": "scatter_max", "max": "scatter_max"}
_LIMITS = [
    UNTRANSFORMED,
    NO_EMPTY_TENSOR,
    RECENT_CHIP,
    Limit("floating values", lambda src: src.is_floating_point()),
    # A mean's count, too, passes through float32.
    Limit(
        "up to 2^24 rows, but for a sum",
        lambda src, reduction: reduction == "sum" or src.shape[0] <= MOST_ROWS,
    ),
    # One channel takes kernels that add on the scalar unit, and a sum into 200 groups or fewer
    # gives its `ReduceSum` 32 bytes of scratch memory for any number of rows.
    Limit(
        "two or more channels for a sum or a mean",
        lambda src, reduction: reduction in PICKS or src.shape[1] > 1,
    ),
    Limit(
        "torch's deterministic mode off for a sum or a mean",
        lambda reduction: reduction in PICKS or not torch.are_deterministic_algorithms_enabled(),
    ),
]


def _declines(src: Tensor, *others: object) -> tuple[str, ...]:
    *_, reduction = others
    return missing_from_driving(_CALLS[str(reduction)], src.device)


@backend.kernel("scatter_reduce", needs=mx_driving, declines=_declines, limits=_LIMITS)
@on_its_device
def scatter_reduce(src: Tensor, index: Tensor, count: int, reduction: str) -> Reduced:
    if reduction in PICKS:
        winners = first_largest_or_none(ranks_of(src, reduction).float(), index, count)
        return take_winners(src, winners), winners
    vendors = getattr(mx_driving[""], _CALLS[reduction])

    def spread(grad: Tensor) -> Tensor:
        if reduction == "mean":
            grad = grad / group_sizes(index, count).clamp(min=1)[:, None]
        return grad.index_select(0, index)

    values = sum_by(lambda rows: vendors(rows, index.int(), None, 0, count), spread, src.float())
    return values.to(src.dtype), None


@backend.kernel("segment_reduce", needs=mx_driving, declines=_declines, limits=_LIMITS)
def segment_reduce(src: Tensor, indptr: Tensor, reduction: str) -> Reduced:
    return as_scatter(scatter_reduce, src, indptr, reduction)
