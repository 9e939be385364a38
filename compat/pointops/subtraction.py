"""The differences between points and their neighbours that start Point Transformer's attention."""

from torch import Tensor

from compat._ops.points.neighbours import subtract_neighbours

__all__ = ["Subtraction", "subtraction"]


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """Return `input1[:, None] - input2[idx]`.

    Args:
        input1: The centres' features, `[centres, channels]`.
        input2: The points' features, `[points, channels]`.
        idx: The neighbours, `[centres, nsample]`. Index -1 reads zeros.

    Returns:
        `[centres, nsample, channels]` in float32, or in float64 for float64.
    """
    return subtract_neighbours(input1, input2, idx)


class Subtraction:
    """The autograd-style class whose `apply` is `subtraction`."""

    apply = staticmethod(subtraction)
