"""The original's rule for broadcasting an index, which other libraries import."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Return a view of `src` in the shape of `other`.

    A `src` of one axis lies along `dim`, and any other along the first axes.
    """
    before = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    after = other.dim() - before - src.dim()
    return src.view([1] * before + list(src.shape) + [1] * after).expand_as(other)
