"""Helpers for kernels that meet every pair of two sets, such as points and centres or boxes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.precision import working_dtype

_PAIRS_ON_A_CPU, _PAIRS_ON_AN_ACCELERATOR = 2**21, 2**24


def chunk_length(pairs_per_row: int, device: torch.device) -> int:
    """Return how many rows to take at a time, so that their pairs, or values, stay bounded."""
    budget = _PAIRS_ON_A_CPU if device.type == "cpu" else _PAIRS_ON_AN_ACCELERATOR
    return max(budget // max(pairs_per_row, 1), 1)


def chunks(rows: int, pairs_per_row: int, device: torch.device) -> Iterator[slice]:
    """Return slices that cover `rows`, each with a bounded number of pairs."""
    step = chunk_length(pairs_per_row, device)
    return (slice(start, start + step) for start in range(0, rows, step))


def widen_both(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return both tensors in one working dtype: float64 if either has it, or else float32."""
    dtype = working_dtype(torch.promote_types(left.dtype, right.dtype))
    return left.to(dtype), right.to(dtype)


def nth_true(totals: Tensor, ranks: Tensor) -> Tensor:
    """Return where running `totals` of flags first reach `ranks`, or else the row's length."""
    ranks = ranks.to(totals.dtype).expand(*totals.shape[:-1], -1)
    return torch.searchsorted(totals.contiguous(), ranks.contiguous())


def take_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Gather `[batch, rows, columns]` at indices `[batch, ...]`, as `[batch, ..., columns]`."""
    flat = indices.flatten(1).long()[..., None].expand(-1, -1, rows.shape[2])
    return rows.gather(1, flat).view(*indices.shape, rows.shape[2])


def in_box_frame(points: Tensor, boxes: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Return whether each point is in its box, and its place from the middle of the bottom.

    Points `[..., 3]` broadcast against boxes `[..., 7]`, and a place is along the box's own three
    axes. Side faces are outside; top and bottom are inside.
    """
    x, y, z = points.unbind(-1)
    middle_x, middle_y, bottom, length, width, height, yaw = boxes.unbind(-1)
    x, y, cos, sin = x - middle_x, y - middle_y, yaw.cos(), yaw.sin()
    along, across = x * cos + y * sin, y * cos - x * sin
    level = (z >= bottom) & (z <= bottom + height)
    inside = level & (along.abs() < length / 2) & (across.abs() < width / 2)
    return inside, (along, across, z - bottom)


def square_of(length: float, dtype: torch.dtype) -> float:
    """Return a length's square as a kernel in `dtype` has it: rounded before, and after."""
    return float(torch.tensor(length, dtype=dtype, device="cpu").square())
