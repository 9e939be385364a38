"""Applies autocast to an op's inputs, since kernels run with it off."""

from typing import TypeVar, cast

import torch
from torch import Tensor

from compat._base.torch_private import get_autocast_dtype, is_autocast_enabled

_Tensors = TypeVar("_Tensors", bound=tuple[Tensor | None, ...])


def autocast_is_on(device_type: str) -> bool:
    """Tell whether autocast is on for this kind of device."""
    return device_type != "meta" and is_autocast_enabled(device_type)


def autocast_dtype(device_type: str, dtype: torch.dtype) -> torch.dtype:
    """Return what autocast makes of a matmul's result that would have `dtype`."""
    if dtype != torch.float64 and autocast_is_on(device_type):
        return get_autocast_dtype(device_type)
    return dtype


def autocast_inputs(device_type: str, tensors: _Tensors) -> _Tensors:
    """Cast as autocast does for a matmul: every floating tensor but a float64 one."""
    if not autocast_is_on(device_type):
        return tensors
    dtype = get_autocast_dtype(device_type)
    converted = [
        t.to(dtype) if t is not None and t.is_floating_point() and t.dtype != torch.float64 else t
        for t in tensors
    ]
    return cast("_Tensors", tuple(converted))
