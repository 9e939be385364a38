"""The largest of each group of rows, under mx_driving's names."""

from torch import Tensor

from compat._ops.scatter.leading import scatter_last_max
from compat._shared.function import Function

__all__ = ["ScatterMaxFunction", "scatter_max"]


def scatter_max(
    updates: Tensor, indices: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the largest of the rows that share an entry of `indices`, and the int32 rows of those.

    `updates` is `[rows, ...]`, `indices` is `[rows]`, and both results are `[groups, ...]`. Of
    equal values the last wins, and gets the gradient. An empty group gives 0 and the row `rows`.
    The values of `out` join their groups, and it takes the result.
    """
    return scatter_last_max(updates, indices, out)


class ScatterMaxFunction(Function):
    """The class form of `scatter_max`, which is called through `apply`."""

    apply = staticmethod(scatter_max)
