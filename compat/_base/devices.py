"""Asks an accelerator which chip it is, and what it is doing."""

import re

import torch

# A plain "Ascend910B" is of the first generation.
_PRODUCTS = {"Ascend(910_95|950)": "A5", "Ascend910_93": "A3", r"Ascend910B\d": "A2"}


def device_name(device: torch.device) -> str:
    """Return the name that the vendor's driver gives to a device."""
    module = getattr(torch, device.type)
    index = device.index if device.index is not None else module.current_device()
    return str(module.get_device_name(index))


def product_of(device: torch.device) -> str | None:
    """Return an NPU's Atlas generation, "A2", "A3" or "A5", or `None` for any other chip."""
    name = device_name(device)
    return next((product for form, product in _PRODUCTS.items() if re.search(form, name)), None)


def is_capturing(device: torch.device) -> bool:
    """Tell whether this device's work is being recorded in a graph, which forbids any wait."""
    ask = getattr(getattr(torch, device.type, None), "is_current_stream_capturing", None)
    return ask is not None and bool(ask())
