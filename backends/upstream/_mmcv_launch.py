"""Calls mmcv's extension on its tensors' GPU, and in order with the current stream."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import is_capturing
from compat.backends.upstream._libraries import mmcv

# Where mmcv runs its CUDA kernels. Those for a CPU and an NPU have other habits.
GPU_TYPES = {"cuda"}

# These launch on the default stream, whichever is current, so no CUDA graph can hold them.
_ON_THE_DEFAULT_STREAM = {"roi_align_rotated_forward", "roi_align_rotated_backward"}
# This keeps its filters in one buffer for the whole device, so streams must take turns.
_ONE_AT_A_TIME = {"filtered_lrelu"}


def on_a_gpu(tensor: Tensor) -> bool:
    """Tell whether mmcv would run its CUDA kernels on this tensor."""
    return tensor.device.type in GPU_TYPES


class _Extension:
    """Offers mmcv's functions, run on their first tensor's GPU, which several do not select."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(_launch, name)


mmcv_extension = _Extension()


def _launch(name: str, first: Tensor, *others: Any, **options: Any) -> Any:
    function = getattr(mmcv["_ext"], name)
    if not on_a_gpu(first):
        return function(first, *others, **options)
    with torch.cuda.device_of(first):
        if name not in _ON_THE_DEFAULT_STREAM and name not in _ONE_AT_A_TIME:
            return function(first, *others, **options)
        if is_capturing(first.device):
            if name in _ON_THE_DEFAULT_STREAM:
                raise RuntimeError(f"mmcv's {name} cannot be captured in a CUDA graph")
            return function(first, *others, **options)
        _meet_the_default_stream(first)
        result = function(first, *others, **options)
        _meet_the_default_stream(first)
        return result


def _meet_the_default_stream(tensor: Tensor) -> None:
    """Have the current stream and the default one wait for each other. The host does not wait."""
    if tensor.is_cuda:
        current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
        if current != default:
            default.wait_stream(current)
            current.wait_stream(default)
