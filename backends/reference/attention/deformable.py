"""Deformable attention. It gathers by computed rows, and never reads a table on the host."""

import itertools

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.attention.locations import split_location
from compat.backends.reference import backend


@backend.kernel("deformable_attention")
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Return each query's weighted sum of bilinear samples of the levels.

    `compat._ops.attention.deformable` states the contract. Here `starts` is never `None`, and every
    level lies within `value`.
    """
    batch, length, heads, depth = value.shape
    # The row added at the end stands for every place outside a level.
    rows = widen(value).flatten(0, 2)
    rows = torch.cat([rows, rows.new_zeros(1, depth)])
    sample = torch.arange(batch, device=value.device)[:, None, None, None, None]
    head = torch.arange(heads, device=value.device)[:, None, None]
    height, width = shapes.long()[:, :, None].unbind(1)
    x, right = split_location(locations[..., 0].to(rows.dtype), width)
    y, down = split_location(locations[..., 1].to(rows.dtype), height)

    weights = weights.to(rows.dtype)
    output = rows.new_zeros(batch, locations.shape[1], heads, depth)
    for dy, dx in itertools.product((0, 1), (0, 1)):
        inside = (x + dx >= 0) & (x + dx < width) & (y + dy >= 0) & (y + dy < height)
        place = sample * length + starts[:, None] + (y + dy) * width + x + dx
        row = torch.where(inside, place * heads + head, rows.shape[0] - 1).flatten(3)
        bilinear = (down if dy else 1 - down) * (right if dx else 1 - right)
        share = torch.where(inside, bilinear * weights, 0).flatten(3)
        neighbours = rows.index_select(0, row.flatten()).view(*row.shape, depth)
        output = output + (neighbours * share[..., None]).sum(3)
    return output.flatten(2).to(value.dtype)
