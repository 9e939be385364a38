"""Asks an accelerator which chip it is, and what it is doing."""

import re
from functools import cache

import torch

from compat._base.compiling import outside_the_graph

# A plain "Ascend910B" is of the first generation.
_PRODUCTS = {"Ascend(910_95|950)": "A5", "Ascend910_93": "A3", r"Ascend910B\d": "A2"}


def device_name(device: torch.device) -> str:
    """Return the name that the vendor's driver gives to a device."""
    module = getattr(torch, device.type)
    index = device.index if device.index is not None else module.current_device()
    return str(module.get_device_name(index))


def product_of(device: torch.device) -> str | None:
    """Return an NPU's Atlas generation, "A2", "A3" or "A5", or `None` for any other chip."""
    return _product_named(device_name(device))


@outside_the_graph
def _product_named(name: str) -> str | None:
    # Dynamo looks through `cache`, so the mark needs a function of its own.
    return _match_product(name)


@cache
def _match_product(name: str) -> str | None:
    return next((product for form, product in _PRODUCTS.items() if re.search(form, name)), None)


def is_capturing(device: torch.device) -> bool:
    """Tell whether this device's work is being recorded in a graph, which forbids any wait."""
    ask = getattr(getattr(torch, device.type, None), "is_current_stream_capturing", None)
    return ask is not None and bool(ask())


def uploaded(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return a host's tensor on `device`. A GPU is not waited for, as it is by a plain copy."""
    if device.type != "cuda" or torch.compiler.is_compiling():
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
