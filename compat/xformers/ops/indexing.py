"""The two operators with which DINOv2 runs a layer on only some rows of a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["index_select_cat", "scaled_index_add"]


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """Add `alpha * scaling * source` to the rows `index` of `input`, in place, and return `input`.

    Args:
        input: `[rows, tokens, channels]`.
        index: `[chosen rows]`.
        source: `[chosen rows, tokens, channels]`.
        scaling: `[channels]`.
        alpha: One more factor.
    """
    scaled = source if scaling is None else source * scaling
    return input.index_add_(0, index, scaled.to(input.dtype), alpha=alpha)


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """Return the rows that `indices` names of each source `[rows, channels]`, flat and joined."""
    if len(sources) != len(indices):
        raise ValueError(f"there are {len(sources)} sources, but {len(indices)} tensors of indices")
    return torch.cat([x[rows].flatten() for x, rows in zip(sources, indices, strict=True)])
