"""The mean of each group of slices, under mx_driving's names."""

from torch import Tensor

from compat._ops.scatter.leading import scatter_leading
from compat._shared.function import Function

__all__ = ["ScatterMeanFunction", "scatter_mean"]


def scatter_mean(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    """Return `scatter_add`, divided by how many slices of `src` each group has, if it has any."""
    return scatter_leading(src, index, out, dim, dim_size, "mean")


class ScatterMeanFunction(Function):
    """The class form of `scatter_mean`, which is called through `apply`."""

    apply = staticmethod(scatter_mean)
