"""The fake of our own kernels for the overlaps of boxes, upright or rotated."""

from torch import Tensor


def new_overlaps(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    """Return unfilled overlaps: one for each row if `aligned`, and else one for each pair."""
    return first.new_empty(first.shape[:1] if aligned else (first.shape[0], second.shape[0]))
