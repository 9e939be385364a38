"""The sum of each group of slices, under mx_driving's names."""

from torch import Tensor

from compat._ops.scatter.leading import scatter_leading
from compat._shared.function import Function

__all__ = ["ScatterAddFunction", "scatter_add"]


def scatter_add(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    """Add up the slices of `src` along `dim` that share an entry of `index`.

    Args:
        src: The values, which get a gradient.
        index: Integers in the shape of the first axes of `src`.
        out: A tensor whose values join their groups, and which takes the result.
        dim: An axis of `index`. A negative one counts from the end of its axes.
        dim_size: The number of groups, if there is no `out`. By default `index` gives it.

    Returns:
        The shape of `src`, with the groups along `dim`.
    """
    return scatter_leading(src, index, out, dim, dim_size, "sum")


class ScatterAddFunction(Function):
    """The class form of `scatter_add`, which is called through `apply`."""

    apply = staticmethod(scatter_add)
