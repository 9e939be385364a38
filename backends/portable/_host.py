"""Runs work on the host for a device's tensors, and tells what the host lacks for that."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.torch_private import tree_map_only
from compat.backends import Library
from compat.backends._shared.compiled import probe
from compat.backends._shared.modes import under_transforms

_Result = TypeVar("_Result")

_numpy = Library("numpy")


@outside_the_graph
def why_no_compiled_kernels() -> str:
    """Return why our C++ cannot be loaded, or "" if it can."""
    return _probe_once()


def compiled_declines(*_: object) -> Iterator[str]:
    """Yield the reasons why a call cannot go to our C++ on the host."""
    yield from under_transforms()
    if reason := why_no_compiled_kernels():
        yield reason


@cache
def _probe_once() -> str:
    try:
        return probe() or ""
    except ImportError as error:
        return str(error)


@outside_the_graph
def why_no_numpy() -> str:
    """Return why NumPy cannot be imported, or "" if it can."""
    return _numpy.reason or ""


def on_the_host(kernel: Callable[..., _Result], first: Tensor, *others: Any) -> _Result:
    """Run `kernel` on host copies of its arguments, and move the results to `first`'s device."""
    results = kernel(*tree_map_only(Tensor, Tensor.cpu, (first, *others)))
    moved: _Result = tree_map_only(Tensor, partial(upload, device=first.device), results)
    return moved


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor to `device`, without a wait where that is safe."""
    # CUDA has read pageable memory by the time that the call returns. Others may not have.
    return tensor.to(device, non_blocking=device.type == "cuda" and not tensor.requires_grad)
