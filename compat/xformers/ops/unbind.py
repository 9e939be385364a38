"""Splits packed queries, keys and values."""

from torch import Tensor

__all__ = ["unbind"]


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    """Return the slices of `x` along `dim`, as `torch.unbind` does."""
    return x.unbind(dim)
