"""Greedy suppression within one block of boxes, in few waits for the device."""

import torch
from torch import Tensor


def survivors(hits: Tensor) -> Tensor:
    """A box stays unless one that stays hits it. Each round settles at least one more box."""
    table = hits.float()
    keep, rounds = table.new_ones(len(table)), 4
    while True:
        for _ in range(rounds):
            before, keep = keep, (keep @ table == 0).float()
        if torch.equal(before, keep):
            return keep > 0
        rounds *= 2  # Each comparison waits for the device.
