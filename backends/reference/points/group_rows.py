"""Groups rows of features, and adds groups back to rows. Every row is -1, or exists."""

from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends.reference import backend


@backend.kernel("group_rows")
def group_rows(features: Tensor, rows: Tensor) -> Tensor:
    """Return `[groups, channels, size]`, from `[points, channels]` and `[groups, size]`."""
    table = pad(widen(features), (0, 0, 1, 0))  # Widened for the gradient, which is a sum.
    taken = table.index_select(0, rows.flatten() + 1).view(*rows.shape, features.shape[1])
    return taken.transpose(1, 2).contiguous().to(features.dtype)


@backend.kernel("ungroup_rows")
def ungroup_rows(grouped: Tensor, rows: Tensor, points: int) -> Tensor:
    """Return the sums `[points, channels]` of `[groups, channels, size]` at `[groups, size]`."""
    members = widen(grouped).transpose(1, 2).flatten(0, 1)
    sums = members.new_zeros(points + 1, members.shape[1])
    return sums.index_add_(0, rows.flatten().long() + 1, members)[1:].to(grouped.dtype, copy=True)
