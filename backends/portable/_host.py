"""Work on the host, for a device's tensors."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.torch_private import tree_map_only
from compat.backends import Library
from compat.backends._shared.compiled import probe

_Result = TypeVar("_Result")

_numpy = Library("numpy")


@outside_the_graph
def why_no_compiled_kernels() -> str:
    return _probe_once()


@cache
def _probe_once() -> str:
    try:
        return probe() or ""
    except ImportError as error:
        return str(error)


@outside_the_graph
def why_no_numpy() -> str:
    return _numpy.reason or ""


def on_the_host(kernel: Callable[..., _Result], first: Tensor, *others: Any) -> _Result:
    """Runs the kernel on copies of the tensors, and moves its results to the first one's device."""
    results = kernel(*tree_map_only(Tensor, Tensor.cpu, (first, *others)))
    moved: _Result = tree_map_only(Tensor, partial(upload, device=first.device), results)
    return moved


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    # CUDA has read pageable memory by the time that the call returns. Others may not have.
    return tensor.to(device, non_blocking=device.type == "cuda" and not tensor.requires_grad)
