"""Text detectors pass their maps as tensors or as NumPy arrays, often mixed."""

from typing import Any

import torch
from torch import Tensor


def as_tensors(*maps: Any) -> list[Any]:
    """The maps on the host, where mmcv works too and the results end up as lists.

    On a device, each wave of pixels would be a wait. What is no map is left for the op to refuse.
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
