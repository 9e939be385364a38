"""The steps of greedy suppression that backends share."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, stably_sorted
from compat._base.precision import widen


def best_first(scores: Tensor) -> Tensor:
    """Return the rows in order of falling score. Of equal scores, the lower row is first."""
    wide = widen(scores.detach())
    if is_exporting_to_onnx():  # ONNX gives NaN no place in the order.
        wide = wide.masked_fill(wide.isnan(), torch.inf)
    return stably_sorted(wide, descending=True)[1]


def survivors(hits: Tensor) -> Tensor:
    """Return flags of the boxes that stay, where `hits[i, j]` says that i would suppress j.

    A box stays unless one that stays hits it. Each round settles at least one more box.
    """
    table = hits.float()
    keep, rounds = table.new_ones(len(table)), 4
    while True:
        for _ in range(rounds):
            before, keep = keep, (keep @ table == 0).float()
        if torch.equal(before, keep):
            return keep > 0
        rounds *= 2  # Each comparison waits for the device.
