"""Takes the padding out from between sequences, for a kernel that needs them end to end."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.attention.sequences import Side


class Packing(NamedTuple):
    """The rows in use of a call's queries or keys, or `None` for all, and each sequence's start."""

    rows: Tensor | None
    starts: Tensor

    def pack(self, x: Tensor) -> Tensor:
        """Return the rows in use of `[batch, tokens, ...]`, as `[rows, ...]`."""
        every_row = x.flatten(0, 1)
        return every_row if self.rows is None else every_row.index_select(0, self.rows)

    def unpack(self, packed: Tensor, like: Tensor, padding: float = 0) -> Tensor:
        """Undo `pack`, for a tensor with the batch and the tokens of `like`."""
        if self.rows is not None:
            every_row = packed.new_full((like.shape[:2].numel(), *packed.shape[1:]), padding)
            packed = every_row.index_copy_(0, self.rows, packed)
        return torch.unflatten(packed, 0, like.shape[:2])


@lru_cache(maxsize=8)  # A model's layers share their lengths, and so one copy to the device.
def packing_of(side: Side, device: torch.device) -> Packing:
    """Return the packing of the queries or of the keys, on their device."""
    starts = torch.tensor([0, *accumulate(side.lengths)], device="cpu")
    rows = None
    if not side.is_full:
        skipped = torch.tensor(side.starts[:-1], device="cpu") - starts[:-1]
        rows = torch.arange(int(starts[-1]), device="cpu")
        rows = (rows + skipped.repeat_interleave(starts.diff())).to(device)
    return Packing(rows, starts.to(device, torch.int32))
