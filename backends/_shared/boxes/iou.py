"""The fakes of our own kernels for the overlaps of boxes, upright or rotated."""

from torch import Tensor


def new_overlaps(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    """Return unfilled overlaps: one for each row if `aligned`, and else one for each pair."""
    return first.new_empty(first.shape[:1] if aligned else (first.shape[0], second.shape[0]))


def new_gradients(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return an unfilled gradient for each set of boxes."""
    return first.new_empty(first.shape), second.new_empty(second.shape)
