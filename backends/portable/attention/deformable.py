"""Deformable attention that keeps only its inputs for backward, and gathers a part at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compat._base import tf32
from compat._base.padding import pad
from compat._base.precision import widen, working_dtype
from compat.backends import Limit
from compat.backends._shared.attention.locations import split_location
from compat.backends._shared.layout import joined
from compat.backends._shared.modes import under_transforms_or_compile
from compat.backends.portable import backend

# The most gathered values at a time, unless one query of each sample needs more.
_VALUES_ON_A_CPU, _VALUES_ON_AN_ACCELERATOR = 2**21, 2**26
# Rows of zeros stand for the places outside a level. With only one, its gradients would queue up.
_OUTSIDE_ROWS = 256
_WITH_FUSED_BAGS = ("cpu", "cuda")
_DY, _DX = 3, 4  # The axes of a sample's corners.


# Torch 2.6 refuses to pad a tensor whose last axis is empty.
@backend.kernel(
    "deformable_attention",
    declines=under_transforms_or_compile,
    limits=[Limit("at least one channel", lambda value: value.shape[3] > 0)],
    uses_tf32=tf32.in_matmuls,
)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attend a run of queries at a time, and gather the pixels again in backward."""
    output: Tensor = _Attend.apply(value, locations, weights, shapes, starts)  # type: ignore[no-untyped-call]
    return output


class _Corners(NamedTuple):
    """The pixels around the samples, over `[batch, queries, heads, dy, dx, levels, points]`."""

    rows: Tensor
    inside: Tensor
    y_weights: Tensor
    x_weights: Tensor

    def masked(self, values: Tensor) -> Tensor:
        """Return `values` with 0 at corners outside a level. A product would keep a NaN."""
        return values.masked_fill(~self.inside, 0)


class _Levels:
    """Holds `value` as a row for each pixel and head, and finds the rows around a location."""

    def __init__(self, value: Tensor, shapes: Tensor, starts: Tensor, queries: int) -> None:
        batch, length, self.heads, self.depth = value.shape
        self.table = pad(widen(value).flatten(0, 2), (0, 0, 0, _OUTSIDE_ROWS))
        self.sizes = shapes.long().flip(1)[:, None]
        sample = torch.arange(batch, device=value.device).view(-1, 1, 1, 1, 1, 1)
        head = torch.arange(self.heads, device=value.device).view(-1, 1, 1, 1)
        query = torch.arange(queries, device=value.device).view(-1, 1, 1, 1, 1, 1)
        self._first_rows = (sample * length + starts[:, None]) * self.heads + head
        self._outside_rows = query % _OUTSIDE_ROWS + batch * length * self.heads
        self._sides = torch.arange(2, device=value.device).view(2, 1, 1, 1)

    def corners(self, locations: Tensor) -> _Corners:
        before, beyond = split_location(locations.unsqueeze(_DY), self.sizes)
        pixels = before + self._sides
        x_inside, y_inside = ((pixels >= 0) & (pixels < self.sizes)).unbind(-1)
        x_weights, y_weights = torch.cat([1 - beyond, beyond], _DY).unbind(-1)
        x, y = (pixels * self.heads).unbind(-1)
        inside = y_inside.unsqueeze(_DX) & x_inside.unsqueeze(_DY)
        rows = (self._first_rows + y * self.sizes[..., 0]).unsqueeze(_DX) + x.unsqueeze(_DY)
        rows = torch.where(inside, rows, self._outside_rows[: rows.shape[1]])
        return _Corners(rows, inside, y_weights.unsqueeze(_DX), x_weights.unsqueeze(_DY))

    def gather(self, rows: Tensor) -> Tensor:
        return self.table.index_select(0, rows.flatten()).view(*rows.shape, self.depth)

    def weighted_sums(self, rows: Tensor, shares: Tensor) -> Tensor:
        """Return the sum of the table's `rows` times their `shares`, for each line of both."""
        if rows.device.type in _WITH_FUSED_BAGS and rows.numel():
            return functional.embedding_bag(rows, self.table, mode="sum", per_sample_weights=shares)
        return self.gather(rows).mul_(shares[..., None]).sum(1)


def _parts(value: Tensor, weights: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield the weights and the `others` for each run of queries, in the working dtype."""
    budget = _VALUES_ON_A_CPU if value.device.type == "cpu" else _VALUES_ON_AN_ACCELERATOR
    # A corner's row number and weights take about as much room as 16 values.
    values_per_query = 4 * weights[:, :1].numel() * max(value.shape[3], 16)
    queries = max(1, budget // max(1, values_per_query))
    tensors = weights[:, :, :, None, None], *others
    for part in zip(*[tensor.split(queries, 1) for tensor in tensors], strict=True):
        yield tuple(tensor.to(working_dtype(value.dtype)) for tensor in part)


def _by_head(corners: Tensor) -> Tensor:
    """Return values of the corners as a matrix, with a line for each head of each query."""
    return corners.flatten(_DY).flatten(0, 2)


class _Attend(torch.autograd.Function):
    """Deformable attention, whose backward is differentiable torch for higher derivatives."""

    @staticmethod
    def forward(
        ctx: Any,
        value: Tensor,
        all_locations: Tensor,
        all_weights: Tensor,
        shapes: Tensor,
        starts: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(value, all_locations, all_weights, shapes, starts)
        levels, outputs = _Levels(value, shapes, starts, all_weights.shape[1]), []
        for weights, locations in _parts(value, all_weights, all_locations):
            corners = levels.corners(locations)
            shares = corners.masked(corners.y_weights * weights * corners.x_weights)
            sums = levels.weighted_sums(_by_head(corners.rows), _by_head(shares))
            outputs.append(sums.view(*weights.shape[:2], levels.heads * levels.depth))
        return joined(outputs, 1).to(value.dtype)

    @staticmethod
    def backward(ctx: Any, all_grads: Tensor) -> tuple[Tensor | None, ...]:
        value, all_locations, all_weights, shapes, starts = ctx.saved_tensors
        needs_value, needs_locations, needs_weights, _, _ = ctx.needs_input_grad
        levels = _Levels(value, shapes, starts, all_weights.shape[1])
        grad_table = all_grads.new_zeros(levels.table.shape, dtype=levels.table.dtype)
        grad_locations, grad_weights = [], []
        for weights, locations, grads in _parts(value, all_weights, all_locations, all_grads):
            corners = levels.corners(locations)
            rows, bilinear = _by_head(corners.rows), corners.y_weights * corners.x_weights
            grads = grads.reshape(len(rows), 1, levels.depth)
            if needs_value:
                shares = _by_head(corners.masked(bilinear * weights))
                _add_to_rows(grad_table, rows, shares[..., None] * grads)
            if needs_locations or needs_weights:
                with torch.autocast(value.device.type, enabled=False):
                    grad_shares = grads.bmm(levels.gather(rows).mT).view(bilinear.shape)
                grad_weights.append(corners.masked(grad_shares * bilinear).sum((_DY, _DX)))
                grad_locations.append(
                    _location_gradients(corners, corners.masked(grad_shares * weights))
                )
        return (
            grad_table[:-_OUTSIDE_ROWS].view(value.shape) if needs_value else None,
            joined(grad_locations, 1) * levels.sizes if needs_locations else None,
            joined(grad_weights, 1) if needs_weights else None,
            None,
            None,
        )


def _add_to_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    table.index_add_(0, rows.flatten(), values.reshape(rows.numel(), table.shape[1]))


def _location_gradients(corners: _Corners, grad_bilinear: Tensor) -> Tensor:
    """Return the gradient of each sample's (x, y) in pixels, from its corners' weights'."""
    across = grad_bilinear.diff(dim=_DX) * corners.y_weights
    down = grad_bilinear.diff(dim=_DY) * corners.x_weights
    return torch.stack([across.sum((_DY, _DX)), down.sum((_DY, _DX))], -1)
