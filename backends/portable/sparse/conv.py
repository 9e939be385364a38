"""Sparse convolution in steps of many taps: one gather, one batched matmul and one scatter each.

Each tap of a step adds to a lane of its own, a copy of the output, and the lanes are summed at the
end. So no two additions of a call meet, and results repeat bit for bit as the reference's do.
Backward gathers again, and keeps only the features and the weight.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.compiling import hidden_from_dynamo
from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends._shared.modes import under_transforms
from compat.backends.geometry import Geometry
from compat.backends.portable import backend
from compat.backends.portable.sparse._bands import SPARE_ROWS, TILE, bands_of

# The most values in a temporary, unless a single tap needs more.
_VALUES_ON_A_CPU, _VALUES_ON_AN_ACCELERATOR = 2**18, 2**26


@backend.kernel("sparse_conv", declines=under_transforms, uses_tf32=tf32.in_matmuls)
@hidden_from_dynamo
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    """Convolve over the geometry's bands, many taps in each step."""
    bands = bands_of(geometry)
    sources, targets = bands.in_rows, bands.out_rows
    if inverse:
        sources, targets = targets, sources
    rows = len(geometry.in_indices if inverse else geometry.out_indices)
    taps = widen(weight).flatten(1, -2).transpose(0, 1).index_select(0, bands.tap_order)
    output: Tensor = _Convolve.apply(widen(features), taps, sources, targets, rows)  # type: ignore[no-untyped-call]
    if bias is not None:
        output = output + widen(bias)
    return output.to(features.dtype)


class _Convolve(torch.autograd.Function):
    """Convolves by `taps`, `[taps, out, in]`, with a backward that is differentiable torch."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        taps: Tensor,
        sources: list[Tensor],
        targets: list[Tensor],
        rows: int,
    ) -> Tensor:
        ctx.save_for_backward(features, taps)
        ctx.tables = sources, targets
        most = _taps_per_step(taps, max(rows, len(features)))
        padded, output = _with_spare_rows(features), _Lanes(features, most, rows, taps.shape[1])
        for some_taps, source, target in _steps(taps, sources, targets, most):
            output.add(target, _gather(padded, source).bmm(some_taps.mT))
        return output.total()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (features, taps), (sources, targets) = ctx.saved_tensors, ctx.tables
        needs_features, needs_taps, *_ = ctx.needs_input_grad
        most = _taps_per_step(taps, max(len(grad), len(features)))
        padded_grad = _with_spare_rows(grad)
        padded = _with_spare_rows(features) if needs_taps else None
        grad_features = _Lanes(grad, most, *features.shape) if needs_features else None
        grad_taps = []
        with torch.autocast(grad.device.type, enabled=False):
            for some_taps, source, target in _steps(taps, sources, targets, most):
                grads = _gather(padded_grad, target)
                if grad_features is not None:
                    grad_features.add(source, grads.bmm(some_taps))
                if padded is not None:
                    grad_taps.append(_summed_outer_products(grads, _gather(padded, source)))
        return (
            None if grad_features is None else grad_features.total(),
            None if padded is None else torch.cat(grad_taps),
            None,
            None,
            None,
        )


class _Lanes:
    """A sum over `[rows, channels]`, to which the taps of a step add side by side."""

    def __init__(self, like: Tensor, lanes: int, rows: int, channels: int) -> None:
        length = rows + SPARE_ROWS
        self._rows = rows
        self._shape = lanes, length, channels
        self._sums = like.new_zeros(lanes * length, channels)
        self._starts = torch.arange(0, lanes * length, length, device=like.device)[:, None]

    def add(self, rows: Tensor, values: Tensor) -> None:
        places = rows + self._starts[: len(rows)]
        self._sums.index_add_(0, places.flatten(), values.reshape(places.numel(), values.shape[2]))

    def total(self) -> Tensor:
        return self._sums.view(self._shape)[:, : self._rows].sum(0)


def _taps_per_step(taps: Tensor, rows: int) -> int:
    """Return how many taps share a step. More mean fewer steps, but more lanes to sum."""
    budget = _VALUES_ON_A_CPU if taps.device.type == "cpu" else _VALUES_ON_AN_ACCELERATOR
    fitting = budget // ((rows + TILE) * max(1, *taps.shape[1:]))
    return max(1, min(fitting, math.isqrt(3 * len(taps))))


def _steps(
    taps: Tensor, sources: list[Tensor], targets: list[Tensor], most: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    bands = taps.split([len(band) for band in sources])
    for band, source, target in zip(bands, sources, targets, strict=True):
        yield from zip(band.split(most), source.split(most), target.split(most), strict=True)


def _with_spare_rows(rows: Tensor) -> Tensor:
    return pad(rows, (0, 0, 0, SPARE_ROWS))


def _gather(rows: Tensor, table: Tensor) -> Tensor:
    return rows.index_select(0, table.flatten()).view(*table.shape, rows.shape[1])


def _summed_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.mT @ right`, in tiles where one long sum would leave most of a device idle."""
    taps, width, _ = left.shape
    if width <= TILE or min(left.shape[2], right.shape[2]) > TILE:
        return left.mT.bmm(right)
    tiles = width // TILE
    left, right = (side.view(taps * tiles, TILE, side.shape[2]) for side in (left, right))
    return left.mT.bmm(right).view(taps, tiles, left.shape[2], right.shape[2]).sum(1)
