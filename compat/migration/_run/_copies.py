"""Stands in for the moves between the host and a GPU in a program that runs on the CPU."""

from typing import Any

import torch


def stand_in_for_moves() -> None:
    """Make `.cuda()` and `.pin_memory()` leave their owner on the CPU."""
    owners: list[Any] = [torch.Tensor, torch.nn.Module, torch.UntypedStorage, torch.TypedStorage]
    for owner in owners:
        owner.cuda = lambda self, *args, **kwargs: self
    tensor: Any = torch.Tensor
    tensor.pin_memory = lambda self, device=None: self
