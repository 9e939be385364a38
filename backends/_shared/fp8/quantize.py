"""The results of our own FP8 kernels, before they are filled. These serve as the fakes too."""

import torch
from torch import Tensor

from compat.backends._shared.fp8.formats import BLOCK


def new_amax(x: Tensor) -> Tensor:
    """Return a float32 zero, which a kernel raises to the largest magnitude in `x`."""
    return x.new_zeros((), dtype=torch.float32)


def new_quantized(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return an unfilled byte for each value of `x`, and a zero for their largest magnitude."""
    return x.new_empty(x.shape, dtype=torch.uint8), new_amax(x)


def new_blocks(x: Tensor, down_columns: bool) -> tuple[Tensor, Tensor]:
    """Return unfilled bytes for a matrix's values, and for the exponents of its blocks."""
    shape, axis = list(x.shape), 0 if down_columns else 1
    shape[axis] = (shape[axis] + BLOCK - 1) // BLOCK
    return x.new_empty(x.shape, dtype=torch.uint8), x.new_empty(shape, dtype=torch.uint8)


def new_tiles(x: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return unfilled bytes for a matrix's values, and a float32 for each tile of this size."""
    shape = [(size + side - 1) // side for size, side in zip(x.shape, (height, width), strict=True)]
    return x.new_empty(x.shape, dtype=torch.uint8), x.new_empty(shape, dtype=torch.float32)


def new_values(data: Tensor) -> Tensor:
    """Return an unfilled float32 value for each byte of `data`."""
    return data.new_empty(data.shape, dtype=torch.float32)
