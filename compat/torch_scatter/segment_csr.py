"""Reductions and gathers over the segments that lie between pointers."""

import torch
from torch import Tensor

from compat._ops.scatter.gather import gather_by_pointers
from compat._ops.scatter.reduce import segment_reduce
from compat.torch_scatter._results import reduction_named, with_winners


def segment_csr(
    src: Tensor,
    indptr: Tensor,
    out: Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the slices of `src` from each pointer up to the next.

    Args:
        src: Floats or integers, `[*batch, rows, ...]`.
        indptr: Pointers from 0 to `rows` that never fall, as int64 or int32
            `[*batch, segments + 1]`.
        out: A tensor that takes the result. Its values are not read.
        reduce: "sum", "add", "mean", "min" or "max".

    Returns:
        `[*batch, segments, ...]`, in the dtype of `src`. An empty segment gives 0.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_csr(src, indptr, out, reduce)
    return segment_reduce(src, indptr, out, reduction_named(reduce))[0]


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return each segment's sum, as `segment_csr` does."""
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return each segment's sum. This is another name for `segment_sum_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return each segment's mean, as `segment_csr` does. Integers round towards 0."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return each segment's least value, as `segment_csr` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_min_csr(src, indptr, out)
    return with_winners(segment_reduce(src, indptr, out, "min"))


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return each segment's largest value, as `segment_csr` does, and its place in `src`.

    The place is int64. It is the first of equals, or `rows` where no value of `src` won.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.segment_max_csr(src, indptr, out)
    return with_winners(segment_reduce(src, indptr, out, "max"))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return each slice of `src`, `[*batch, segments, ...]`, once for each row of its segment.

    `indptr` is `[*batch, segments + 1]`. The result is `[*batch, rows, ...]`, in `out` if that is
    given, and otherwise it ends at the largest pointer.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.gather_csr(src, indptr, out)
    return gather_by_pointers(src, indptr, out)
