"""What the kernels that call torch_cluster share."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends.upstream._libraries import torch_cluster

# Each goes to it as float32, since it would sum squares in 16 bits.
DTYPES = torch.float16, torch.bfloat16, torch.float32


def cluster_ops() -> Any:
    """Return the compiled ops. They take the samples' starts, and need not wait to find them."""
    return torch.ops.torch_cluster


@outside_the_graph
def _is_built_for_cuda() -> bool:
    return bool(torch_cluster[""].cuda_version != -1)


def declines(first: Tensor, *_: object) -> Iterator[str]:
    """Yield the reasons why the installed torch_cluster cannot take a call."""
    if first.device.type not in ("cpu", "cuda"):
        yield f"torch_cluster has no kernels for {first.device.type}"
    elif first.is_cuda and not _is_built_for_cuda():
        yield "this torch_cluster was built without CUDA"
    if torch.compiler.is_compiling():
        yield "torch_cluster's ops cannot be compiled"


def scaled_to(reach: float, clouds: Tensor) -> Tensor:
    """Scale finite clouds `[batch, points, axes]` until no point is beyond `reach` from the origin.

    Each cloud's factor is a power of two, which changes no choice.
    """
    largest = clouds.abs().amax((1, 2), keepdim=True)
    excess = largest.log2() + math.log2(math.sqrt(clouds.shape[2]) / reach)
    return clouds * torch.exp2(-excess.ceil().clamp(0, 126))
