"""Concatenation for the steps that run outside a kernel, where autocast may be on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat.dispatch import autocast_dtype


def join(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Concatenate tensors, even of the 16-bit dtype that `torch.cat` refuses under autocast."""
    device_type = tensors[0].device.type
    if autocast_dtype(device_type, torch.float32) == torch.float32:
        return torch.cat(list(tensors), axis)
    with torch.autocast(device_type, enabled=False):
        return torch.cat(list(tensors), axis)
