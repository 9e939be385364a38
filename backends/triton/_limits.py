"""The limits that the kernels share, and the reasons to decline that lie in the machine."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends import Limit
from compat.backends.triton._probe import INTERPRETED, triton_version

# For a launch that must round as the reference does, which fused multiply-adds would not.
UNFUSED = {"enable_fp_fusion": False}
# A point's number stays an int32 when a tile is added to it.
MOST_POINTS = 2**30


@cache
def _capability(index: int) -> tuple[int, int]:
    return torch.cuda.get_device_capability(index)


@outside_the_graph
def capability(index: int) -> tuple[int, int]:
    """Return a GPU's compute capability, as a constant that `torch.compile` does not trace."""
    return _capability(index)


def old_gpu(tensor: Tensor, least: tuple[int, int] = (8, 0)) -> Iterator[str]:
    """Yield a reason to decline if the tensor is on a GPU below the capability `least`."""
    if tensor.is_cuda:
        major, minor = capability(tensor.get_device())
        if (major, minor) < least:
            yield f"it needs compute capability {least[0]}.{least[1]}, not {major}.{minor}"


@outside_the_graph
def _least_without_tensor_cores() -> tuple[int, int]:
    # For a T4, older Tritons fail on any bfloat16 argument.
    return (7, 5) if triton_version() >= (3, 6) else (8, 0)


def cannot_run(first: Tensor, *_: object) -> Iterator[str]:
    """Yield a reason to decline if the first argument's GPU is too old for every kernel.

    A kernel that multiplies on tensor cores must ask `old_gpu` too.
    """
    if first.is_cuda and capability(first.get_device()) < (8, 0):
        yield from old_gpu(first, _least_without_tensor_cores())


def cannot_run_or_round(first: Tensor, *dtypes: torch.dtype) -> Iterator[str]:
    """Yield the reasons to decline for a kernel that rounds to the dtype of `first` or `dtypes`."""
    yield from cannot_run(first)
    if INTERPRETED and torch.bfloat16 in (first.dtype, *dtypes):
        yield "Triton's interpreter rounds to bfloat16 wrongly"


def few_enough_points(*clouds: str) -> Limit:
    """Return the limit on the arguments with these names, each `[..., points, values]`."""
    return Limit("at most 2^30 points", _have_few_points, of=" ".join(clouds))


def _have_few_points(*clouds: Tensor) -> bool:
    return all(cloud.shape[-2] <= MOST_POINTS for cloud in clouds)


def wants_gradient(*tensors: Tensor) -> bool:
    """Tell whether autograd would record a call on these tensors."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
