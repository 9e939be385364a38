"""Scatters whose index lies along the first axes of the source, as mx_driving's do."""

import math

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floating, check_floats, check_integer
from compat._ops.scatter.reduce import scatter_reduce


def scatter_leading(
    src: Tensor, index: Tensor, out: Tensor | None, dim: int, dim_size: int | None, reduction: str
) -> Tensor:
    """Return `scatter_reduce`'s "sum" or "mean", where `dim` names an axis of `index`."""
    check_integer("index", index)
    if not -index.dim() <= dim < index.dim():
        raise ValueError(f"dim must be one of the {index.dim()} axes of index, not {dim}")
    size = dim_size if out is None else None
    return scatter_reduce(src, index, dim % index.dim(), out, size, reduction)[0]


def scatter_last_max(src: Tensor, index: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the largest of each group of rows, and the int32 rows that hold them.

    `index` has one entry for each row. Of equal values the last wins, and `out`, which takes the
    result, loses a tie. Where no row wins, the winner is `len(src)`. Minus infinity becomes 0.
    """
    check_floating("updates", src)
    check_integer("indices", index)
    if not src.dim() or index.shape[:1] != src.shape[:1] or index.numel() != src.shape[0]:
        shapes = f"{list(index.shape)} for {list(src.shape)}"
        raise ValueError(f"indices must have one entry for each row of updates, not {shapes}")
    if out is not None:
        check_floats("out", out, "groups", *src.shape[1:])
    rows, groups = src.shape[0], None if out is None else out.shape[0]
    best, from_the_end = scatter_reduce(
        src.flip(0), index.flatten().flip(0), 0, None, groups, "max"
    )
    assert from_the_end is not None
    wins = (from_the_end < rows) & (best != -math.inf)
    if out is not None:
        wins &= best >= out
    best = torch.where(wins, best, 0 if out is None else out.masked_fill(out == -math.inf, 0))
    winners = torch.where(wins, rows - 1 - from_the_end, rows).int()
    return best if out is None else out.copy_(best), winners
