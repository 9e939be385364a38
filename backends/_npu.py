"""Which Ascend chip a device is."""

import torch

_PRODUCTS = {"Ascend910_95": "A5", "Ascend950": "A5", "Ascend910_93": "A3", "Ascend910B": "A2"}


def product_of(device: torch.device) -> str | None:
    """The Atlas generation, "A2", "A3" or "A5", or `None` for a chip that we do not know."""
    module = torch.get_device_module("npu")
    name = module.get_device_name(module.current_device() if device.index is None else device.index)
    return next((product for part, product in _PRODUCTS.items() if part in name), None)
