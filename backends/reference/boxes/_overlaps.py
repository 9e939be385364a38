"""Computes a table of overlaps in parts, so that memory stays bounded."""

import torch
from torch import Tensor

from compat.backends._shared.boxes import shapes
from compat.backends._shared.points.pairs import widen_both


def row_chunks(first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    """Split `first` into runs of rows whose tables against all of `second` stay small."""
    return tuple(first.split(max(1, shapes.pairs_at_once(first.device) // max(1, len(second)))))


def overlaps(
    shape: shapes.Shape, first: Tensor, second: Tensor, mode: str, aligned: bool
) -> Tensor:
    """Return the overlaps of every pair, or of matching rows if `aligned`, in `first`'s dtype."""
    a, b = widen_both(first, second)
    if aligned:
        return shapes.paired_overlaps(shape, a, b, mode).to(first.dtype)
    parts = [shapes.all_overlaps(shape, part, b, mode).to(first.dtype) for part in row_chunks(a, b)]
    return torch.cat(parts)
