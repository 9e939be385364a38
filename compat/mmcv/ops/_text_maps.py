"""Text detectors pass their maps as tensors or as NumPy arrays, often mixed."""

from typing import Any

import torch
from torch import Tensor


def as_tensors(*maps: Any) -> list[Any]:
    """The maps on the host, where mmcv works too and the results end up as lists.

    On a device, each wave of pixels would be a wait. What is no map is left for the op to refuse.
    """
    maps = tuple(each.cpu() if isinstance(each, Tensor) else each for each in maps)
    # The copy is writable and has no negative stride, which torch would refuse.
    return [
        torch.as_tensor(each.copy(), device="cpu") if hasattr(each, "__array_interface__") else each
        for each in maps
    ]
