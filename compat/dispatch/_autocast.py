"""It asks `torch._C`, since mx_driving wraps the public functions and breaks compiled graphs."""

from typing import TypeVar, cast

import torch
from torch import Tensor

_Tensors = TypeVar("_Tensors", bound=tuple[Tensor | None, ...])


def autocast_is_on(device_type: str) -> bool:
    return device_type != "meta" and torch._C.is_autocast_enabled(device_type)


def autocast_dtype(device_type: str, dtype: torch.dtype) -> torch.dtype:
    """What autocast makes of a matmul's result that would have `dtype`."""
    if dtype != torch.float64 and autocast_is_on(device_type):
        return torch._C.get_autocast_dtype(device_type)
    return dtype


def autocast_inputs(device_type: str, tensors: _Tensors) -> _Tensors:
    """Cast as autocast does for a matmul: every floating tensor but a float64 one."""
    if not autocast_is_on(device_type):
        return tensors
    dtype = torch._C.get_autocast_dtype(device_type)
    converted = [
        t.to(dtype) if t is not None and t.is_floating_point() and t.dtype != torch.float64 else t
        for t in tensors
    ]
    return cast("_Tensors", tuple(converted))
