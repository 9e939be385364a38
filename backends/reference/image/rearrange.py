"""The ops that only move values: PSANet's masks, TIN's shifts and ORN's rotated filters."""

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.precision import widen
from compat.backends._shared.recompute import recomputed
from compat.backends._shared.scatter.segments import raise_to_largest
from compat.backends.reference import backend


@backend.kernel("psa_mask")
@recomputed
def psa_mask(x: Tensor, rows: int, columns: int, distribute: bool) -> Tensor:
    """Lay each pixel's window of `rows` by `columns` values over the map.

    `compat._ops.image.rearrange` states the contract, and takes the two sizes as `mask_size`.
    """
    batch, _, height, width = x.shape
    laid = x.reshape(batch, rows, columns, height, width)
    # One axis at a time, so that the index is a small table that broadcasts.
    for axis, length in ((1, height), (2, width)):
        window, shape = laid.shape[axis], [1] * 5
        shape[axis] = shape[axis + 2] = length
        offsets = _window_offsets(length, window, x.device).view(shape)
        inside = offsets.clamp(0, window - 1)
        index = inside.expand(*laid.shape[:axis], length, *laid.shape[axis + 1 :])
        laid = laid.gather(axis, index).masked_fill_(inside != offsets, 0)
    laid = laid.permute(0, 3, 4, 1, 2) if distribute else laid
    return laid.contiguous().view(batch, height * width, height, width)


def _window_offsets(length: int, window: int, device: torch.device) -> Tensor:
    """Return at `[i, j]` where place i falls in the window that is centred on j."""
    places = torch.arange(length, device=device)
    return places[:, None] - places + (window - 1) // 2


@backend.kernel("tin_shift")
def tin_shift(x: Tensor, shift: Tensor) -> Tensor:
    """Delay each group of channels by its `shift`, as `compat._ops.image.rearrange` states."""
    frames, groups = x.shape[1], shift.shape[1]
    grouped: Tensor = x.unflatten(2, (groups, x.shape[2] // groups))
    source = (torch.arange(frames, device=x.device)[:, None] - shift[:, None])[..., None, None]
    inside = source.clamp(0, max(frames - 1, 0))
    moved = grouped.gather(1, inside.expand(grouped.shape))
    return moved.masked_fill(inside != source, 0).flatten(2, 3)


@backend.kernel("active_rotated_filter")
def active_rotated_filter(x: Tensor, places: Tensor) -> Tensor:
    """Return a copy of each filter for each rotation, with its entries moved to `places`.

    Args:
        x: `[out, in, orientations, height, width]`. A filter's entries are its last three axes.
        places: int64 `[entries, rotations]`: where each rotation puts each entry, counted from 0.
            Of entries with one place the last wins, and a place that gets none is 0.

    Returns:
        `[out * rotations, in * orientations, height, width]`, in `x`'s dtype.
    """
    outputs, inputs, orientations, height, width = x.shape
    entries, rotations = places.shape
    # Turned into a gather, since a scatter leaves the winner of a collision open.
    slots = (places + entries * torch.arange(rotations, device=x.device)).flatten()
    writers = torch.arange(1, entries + 1, device=x.device)[:, None].expand_as(places)
    source = raise_to_largest(torch.zeros_like(slots)[:, None], writers.reshape(-1, 1), slots)
    copies = functional.pad(widen(x).flatten(2), (1, 0))[:, None].expand(-1, rotations, -1, -1)
    index = source.view(rotations, 1, entries).expand(outputs, -1, inputs, -1)
    turned = copies.gather(3, index).to(x.dtype)
    return turned.reshape(outputs * rotations, inputs * orientations, height, width)
