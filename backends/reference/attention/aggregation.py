"""Deformable aggregation, for a run of anchors at a time. Backward samples each run again."""

import itertools

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.attention.locations import split_location
from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.recompute import recomputed
from compat.backends._shared.scatter.row_sums import weighted_row_sums
from compat.backends.reference import backend

# The most sampled values at a time, unless one anchor of each sample needs more.
_VALUES_ON_A_CPU, _VALUES_ON_AN_ACCELERATOR = 2**23, 2**26
# Rows of zeros stand for the places outside a level. With only one, its gradients would queue up.
_OUTSIDE_ROWS = 256


@backend.kernel("deformable_aggregation")
def deformable_aggregation(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Return each anchor's weighted sum of bilinear samples of the cameras that see its points.

    `compat._ops.attention.aggregation` states the contract. Here every level lies within
    `features`.
    """
    batch, length, channels = features.shape
    table = widen(features).flatten(0, 1)
    table = torch.cat([table, table.new_zeros(_OUTSIDE_ROWS, channels)])
    first_rows = torch.arange(batch, device=table.device).view(-1, 1, 1, 1, 1) * length + starts

    budget = _VALUES_ON_A_CPU if table.device.type == "cpu" else _VALUES_ON_AN_ACCELERATOR
    # The row numbers and weights of a sample's corners take about as much room as 32 values.
    values_per_anchor = batch * weights.shape[2:5].numel() * max(channels, 32)
    anchors = max(1, budget // max(1, values_per_anchor))
    runs = zip(pieces(locations, anchors, 1), pieces(weights, anchors, 1), strict=True)
    sums = [_aggregate(table, shapes.long(), first_rows, *run) for run in runs]
    return joined(sums, 1).to(features.dtype)


@recomputed
def _aggregate(
    table: Tensor, shapes: Tensor, first_rows: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    locations, weights = locations.to(table.dtype), weights.to(table.dtype)
    in_view = ((locations > 0) & (locations < 1)).all(4, keepdim=True)
    height, width = shapes.unbind(2)
    x, right = split_location(torch.where(in_view, locations[..., :1], 0), width)
    y, down = split_location(torch.where(in_view, locations[..., 1:], 0), height)

    rows, shares = [], []
    count = x.numel()
    lines = torch.arange(count, device=table.device)
    outside = (table.shape[0] - 1 - lines % _OUTSIDE_ROWS).view(x.shape)
    for dy, dx in itertools.product((0, 1), (0, 1)):
        inside = in_view & (x + dx >= 0) & (x + dx < width) & (y + dy >= 0) & (y + dy < height)
        rows.append(torch.where(inside, first_rows + (y + dy) * width + x + dx, outside).flatten())
        shares.append(((down if dy else 1 - down) * (right if dx else 1 - right)).flatten())
    samples = weighted_row_sums(table, torch.stack(rows, 1), torch.stack(shares, 1), lines, count)

    samples = samples.view(*weights.shape, table.shape[1] // weights.shape[5])
    weights = torch.where(in_view[..., None], weights, 0)
    return (samples * weights[..., None]).flatten(2, 4).sum(2).flatten(2)
