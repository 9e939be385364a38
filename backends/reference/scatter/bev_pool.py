"""BEV pooling and its transpose, by way of each point's cell. Neither waits for the device.

The runs are as `compat._ops.scatter.bev_pool` states, and their tables are int32 or int64.
"""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends.reference import backend


@backend.kernel("bev_pool")
def bev_pool(
    features: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, count: int
) -> Tensor:
    """Return the sum of each run of `[points, channels]`, in its cell of `[count, channels]`."""
    wide, places = widen(features), _places(cells, starts, lengths, len(features))
    sums = wide.new_zeros(count + 1, wide.shape[1]).index_add_(0, places, wide)
    return sums[1:].to(features.dtype, copy=True)


@backend.kernel("bev_unpool")
def bev_unpool(
    pooled: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, points: int
) -> Tensor:
    """Return `[points, channels]`, with each run's rows set to its cell's row of `pooled`."""
    rows = pad(widen(pooled), (0, 0, 1, 0))  # Widened for the gradient, which is a sum.
    return rows.index_select(0, _places(cells, starts, lengths, points)).to(pooled.dtype)


def _places(cells: Tensor, starts: Tensor, lengths: Tensor, points: int) -> Tensor:
    """Return one more than each point's cell, or 0 for a point that is in no run."""
    marks = cells.int() + 1
    steps = marks.new_zeros(points + 1).index_add_(0, starts, marks)
    steps.index_add_(0, starts.long() + lengths, -marks)
    return steps[:points].cumsum(0, dtype=torch.int32).long()
