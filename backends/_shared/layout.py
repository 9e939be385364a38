"""Reshapes tensors to fit a vendor's kernel. None of these copies a tensor that fits already."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.padding import pad


def padded_to(multiple: int, tensor: Tensor, axis: int = -1) -> Tensor:
    """Append zeros along an axis, until its size is a multiple of `multiple`."""
    extra = -tensor.shape[axis] % multiple
    after = tensor.dim() - 1 - axis % tensor.dim()
    return pad(tensor, (0, 0) * after + (0, extra)) if extra else tensor


def trimmed_to(size: int, tensor: Tensor) -> Tensor:
    """Cut the last axis back to `size`, which undoes `padded_to`."""
    return tensor if tensor.shape[-1] == size else tensor[..., :size].contiguous()


def pieces(tensor: Tensor, most: int, axis: int) -> Sequence[Tensor]:
    """Split a tensor along an axis into views of at most `most` entries."""
    return [tensor] if tensor.shape[axis] <= most else tensor.split(most, axis)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate tensors along an axis. A lone one is returned as it is."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def added(parts: Sequence[Tensor]) -> Tensor:
    """Return the sum of the tensors. A lone one is returned as it is."""
    return sum(parts[1:], parts[0])


def slices(size: int, most: int) -> list[slice]:
    """Return the runs of at most `most` entries that cover an axis of this `size`."""
    return [slice(first, first + most) for first in range(0, size, most)]
