"""The conversion of text detectors' maps, which come as tensors or NumPy arrays, often mixed."""

from typing import Any

import torch
from torch import Tensor


def as_tensors(*maps: Any) -> list[Any]:
    """Return each tensor or NumPy array as a tensor on the CPU, and anything else unchanged.

    mmcv works on the CPU too, and the results end up as lists. On a device, each wave of pixels
    would be a wait. What is no map is left for the op to refuse.
    """
    converted = []
    for each in maps:
        if isinstance(each, Tensor):
            each = each.cpu()
        elif hasattr(each, "__array_interface__"):
            # The copy is writable and has no negative stride, which torch would refuse.
            each = torch.as_tensor(each.copy(), device="cpu")
        converted.append(each)
    return converted
