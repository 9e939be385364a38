"""The fakes of our own kernels for furthest-point sampling, and the originals' order of ties."""

import torch
from torch import Tensor

_THREAD_BITS = 10  # The originals run in one block of up to 1,024 threads.


def new_choices(clouds: Tensor, count: int) -> Tensor:
    """Return unfilled indices `[batch, count]`, for clouds given by points or by distances."""
    return clouds.new_empty(clouds.shape[0], count, dtype=torch.int32)


def new_rows(xyz: Tensor, total: int) -> Tensor:
    """Return unfilled room for the `total` choices among stacked clouds."""
    return xyz.new_empty(total, dtype=torch.int32)


def by_reversed_bits(points: int, device: torch.device) -> Tensor:
    """Return the points' indices, in the order of their threads' numbers with the bits reversed.

    PointNet++'s CUDA kernel and its copies let the earlier in this order win a tie. Nothing waits.
    """
    places = torch.arange(points, device=device)
    bits = torch.arange(_THREAD_BITS, device=device)
    turned = (((places[:, None] >> bits) & 1) << bits.flip(0)).sum(1)
    return turned.sort(stable=True).indices
