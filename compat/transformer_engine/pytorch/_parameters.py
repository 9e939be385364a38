"""Where parameters are made, and how they are first filled."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from compat.dispatch import device as best_device

Device = torch.device | str | int | None
Initializer = Callable[[Tensor], object]


def resolve_device(device: Device) -> torch.device:
    """Return the device for a layer's parameters.

    `None` means `compat.device()`. So do "cuda" and a bare index, which keep their index on an
    accelerator.
    """
    best = best_device()
    if device is None:
        return best
    wanted = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if wanted.type != "cuda":
        return wanted
    if best.type == "cpu" or wanted.index is None:
        return best
    return torch.device(best.type, wanted.index)


def new_parameter(device: Device, dtype: torch.dtype | None, **sizes: int) -> nn.Parameter:
    """Return an unfilled parameter whose shape is `sizes`, whose names appear in errors."""
    for name, size in sizes.items():
        if size < 0:
            raise ValueError(f"{name} must not be negative, but is {size}")
    if dtype not in (None, torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise ValueError(f"dtype must be float16, bfloat16, float32 or float64, not {dtype}")
    shape = tuple(sizes.values())
    return nn.Parameter(torch.empty(shape, device=resolve_device(device), dtype=dtype))


def initialize(
    module: nn.Module,
    name: str,
    fill: Initializer,
    get_tracker: Callable[[], Any] | None = None,
    tracker_name: str | None = None,
) -> None:
    """Fill a parameter. One on the meta device is first made real, as in Transformer Engine."""
    parameter = getattr(module, name)
    if not isinstance(parameter, nn.Parameter):
        return
    if parameter.is_meta:
        real = nn.Parameter(
            torch.empty_like(parameter, device=best_device()), parameter.requires_grad
        )
        vars(real).update(vars(parameter))
        setattr(module, name, real)
        parameter = real
    names = [tracker_name] if tracker_name else []
    random_state = nullcontext() if get_tracker is None else get_tracker().fork(*names)
    with torch.no_grad(), random_state:
        fill(parameter)


def initialize_norm(module: nn.Module, prefix: str, zero_centred: bool) -> None:
    """Make a norm's scale 1 and its bias 0, given the `prefix` of those parameters' names."""
    initialize(module, f"{prefix}weight", nn.init.zeros_ if zero_centred else nn.init.ones_)
    if hasattr(module, f"{prefix}bias"):
        initialize(module, f"{prefix}bias", nn.init.zeros_)
