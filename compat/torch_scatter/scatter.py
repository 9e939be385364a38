"""Reductions over the groups that an index in any order marks out."""

import torch
from torch import Tensor

from compat._ops.scatter.reduce import scatter_product, scatter_reduce
from compat.torch_scatter._results import reduction_named, with_winners


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the slices of `src` along `dim` that share an entry of `index`.

    Args:
        src: Floats or integers, `[..., rows, ...]`.
        index: Each slice's group, as int64 or int32 that broadcasts to `src`. With one axis it
            lies along `dim`, and otherwise along the first axes.
        dim: The axis to reduce.
        out: A tensor whose values join their groups, and which takes the result.
        dim_size: The number of groups. By default it is that of `out`, or else one more than the
            largest index, which takes a wait for the device.
        reduce: "sum", "add", "mul", "mean", "min" or "max".

    Returns:
        `[..., groups, ...]`, in the dtype of `src`. An empty group gives 0, or 1 for "mul".
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter(src, index, dim, out, dim_size, reduce)
    if reduce == "mul":
        return scatter_product(src, index, dim, out, dim_size)
    return scatter_reduce(src, index, dim, out, dim_size, reduction_named(reduce))[0]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return each group's sum, as `scatter` does."""
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return each group's sum. This is another name for `scatter_sum`."""
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return each group's product, as `scatter` does."""
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return each group's mean, as `scatter` does. Integers round down."""
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each group's least value, as `scatter` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_min(src, index, dim, out, dim_size)
    return with_winners(scatter_reduce(src, index, dim, out, dim_size, "min"))


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each group's largest value, as `scatter` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_max(src, index, dim, out, dim_size)
    return with_winners(scatter_reduce(src, index, dim, out, dim_size, "max"))
