"""Text detectors pass their maps as tensors or as NumPy arrays, often mixed."""

from typing import Any

import torch
from torch import Tensor


def as_tensors(*maps: Any) -> list[Any]:
    """Arrays join the first tensor's device. Anything else is left for the op to refuse."""
    device = next((each.device for each in maps if isinstance(each, Tensor)), "cpu")
    # The copy is writable and has no negative stride, which torch would refuse.
    return [
        torch.as_tensor(each.copy(), device=device)
        if hasattr(each, "__array_interface__")
        else each
        for each in maps
    ]
