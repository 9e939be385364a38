"""Reasons to decline that the kernels share."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from compat.backends._library import outside_the_graph
from compat.backends.triton._probe import INTERPRETED


@cache
def _capability(index: int) -> tuple[int, int]:
    return torch.cuda.get_device_capability(index)


@outside_the_graph
def capability(index: int) -> tuple[int, int]:
    return _capability(index)


def old_gpu(tensor: Tensor, least: tuple[int, int] = (8, 0)) -> Iterator[str]:
    if tensor.is_cuda:
        major, minor = capability(tensor.get_device())
        if (major, minor) < least:
            yield f"it needs compute capability {least[0]}.{least[1]}, not {major}.{minor}"


def cannot_read(tensor: Tensor, *others: torch.dtype) -> Iterator[str]:
    yield from old_gpu(tensor)
    if torch.float64 in (tensor.dtype, *others):
        yield "it has no float64 kernel"


def cannot_write(tensor: Tensor, *others: torch.dtype) -> Iterator[str]:
    """For a kernel that also rounds results or gradients to these dtypes."""
    yield from cannot_read(tensor, *others)
    if INTERPRETED and torch.bfloat16 in (tensor.dtype, *others):
        yield "Triton's interpreter rounds to bfloat16 wrongly"
