"""Reasons to decline that the kernels share."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends.triton._probe import INTERPRETED, triton_version

# For a launch that must round as the reference does, which fused multiply-adds would not.
UNFUSED = {"enable_fp_fusion": False}
# A point's number stays an int32 when a tile is added to it.
_MOST_POINTS = 2**30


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


@outside_the_graph
def _least_without_tensor_cores() -> tuple[int, int]:
    # For a T4, older Tritons fail on any bfloat16 argument.
    return (7, 5) if triton_version() >= (3, 6) else (8, 0)


def cannot_read(tensor: Tensor, *others: torch.dtype) -> Iterator[str]:
    """A kernel that multiplies on tensor cores must ask `old_gpu` too."""
    if tensor.is_cuda and capability(tensor.get_device()) < (8, 0):
        yield from old_gpu(tensor, _least_without_tensor_cores())
    if torch.float64 in (tensor.dtype, *others):
        yield "it has no float64 kernel"


def cannot_write(tensor: Tensor, *others: torch.dtype) -> Iterator[str]:
    """For a kernel that also rounds results or gradients to these dtypes."""
    yield from cannot_read(tensor, *others)
    if INTERPRETED and torch.bfloat16 in (tensor.dtype, *others):
        yield "Triton's interpreter rounds to bfloat16 wrongly"


def too_many_points(*counts: int) -> Iterator[str]:
    if any(count > _MOST_POINTS for count in counts):
        yield "there are more than 2^30 points"


def wants_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
