"""Furthest-point sampling in each example of a batch."""

import torch
from torch import Tensor

from compat._ops.points.search_graphs import furthest_share

__all__ = ["fps"]


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """Choose a share of each sample's points, always the one furthest from those chosen.

    Args:
        src: The points, `[points, coordinates]`.
        batch: Each point's sample, `[points]`, in rising order.
        ratio: The share to choose, rounded up: one for all samples, or one for each. It is 0.5 by
            default.
        random_start: Whether a sample starts from a random point, and not from its first.
        batch_size: The number of samples, against which `batch` is checked.
        ptr: Where each sample starts and the last one ends, in place of `batch`.

    Returns:
        Rows of `src`, sample after sample, as int64.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_fps(src, batch, ratio, random_start, batch_size, ptr)
    return furthest_share(
        src, batch, 0.5 if ratio is None else ratio, random_start, batch_size, ptr
    )
