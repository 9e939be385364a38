"""Which chip an accelerator is."""

import torch

_PRODUCTS = {"Ascend910_95": "A5", "Ascend950": "A5", "Ascend910_93": "A3", "Ascend910B": "A2"}


def device_name(device: torch.device) -> str:
    module = getattr(torch, device.type)
    index = device.index if device.index is not None else module.current_device()
    return str(module.get_device_name(index))


def product_of(device: torch.device) -> str | None:
    """An NPU's Atlas generation, "A2", "A3" or "A5", or `None` for a chip that we do not know."""
    name = device_name(device)
    return next((product for part, product in _PRODUCTS.items() if part in name), None)
