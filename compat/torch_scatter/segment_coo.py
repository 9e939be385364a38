"""Reductions and gathers over the groups that a sorted index marks out."""

import torch
from torch import Tensor

from compat._ops.scatter.gather import gather_by_index
from compat._ops.scatter.reduce import sorted_reduce
from compat.torch_scatter._results import reduction_named, with_winners


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the slices of `src` that share an entry of `index`, along the last axis of `index`.

    Args:
        src: Floats or integers, `[*batch, rows, ...]`.
        index: Each slice's group, as int64 or int32 `[*batch, rows]`. The original needs it sorted.
        out: A tensor whose values join their groups, and which takes the result.
        dim_size: The number of groups. By default it is that of `out`, or else one more than the
            largest index, which takes a wait for the device.
        reduce: "sum", "add", "mean", "min" or "max".

    Returns:
        `[*batch, groups, ...]`, in the dtype of `src`. An empty group gives 0.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_coo(src, index, out, dim_size, reduce)
    return sorted_reduce(src, index, out, dim_size, reduction_named(reduce))[0]


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Return each group's sum, as `segment_coo` does."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Return each group's sum. This is another name for `segment_sum_coo`."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Return each group's mean, as `segment_coo` does. Integers round towards 0."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return each group's least value, as `segment_coo` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_min_coo(src, index, out, dim_size)
    return with_winners(sorted_reduce(src, index, out, dim_size, "min"))


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return each group's largest value, as `segment_coo` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_max_coo(src, index, out, dim_size)
    return with_winners(sorted_reduce(src, index, out, dim_size, "max"))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Return the slice of `src`, `[*batch, groups, ...]`, for each entry of `index`.

    `index` is `[*batch, rows]`. The result is `[*batch, rows, ...]`, in `out` if that is given.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.gather_coo(src, index, out)
    return gather_by_index(src, index, out)
