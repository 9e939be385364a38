"""The bilinear sampler of the RoI ops and of deformable convolution.

A sample is a weighted sum of pixels, so sampling is a sparse matrix times a table of pixels. Only
the matrix is kept for backward, and never the gathered pixels.
"""

from typing import Any

import torch
from torch import Tensor

from compat.backends._precision import widen

_STEP = 2**18  # Gathered elements at a time on a CPU; an accelerator takes 64 times as many.
_WITH_FUSED_BAGS = "cpu"


class Pixels:
    """Maps `[images, channels, height, width]` as a row for each pixel, and a last row of zeros."""

    def __init__(self, maps: Tensor) -> None:
        images, channels, self.height, self.width = maps.shape
        self.outside = images * self.height * self.width
        rows = widen(maps).permute(0, 2, 3, 1).reshape(self.outside, channels)
        self.rows = torch.cat([rows, rows.new_zeros(1, channels)])

    def row_at(self, image: Tensor, y: Tensor, x: Tensor, valid: Tensor) -> Tensor:
        return torch.where(valid, (image * self.height + y) * self.width + x, self.outside)

    def corners(self, image: Tensor, y: Tensor, x: Tensor, clamp: bool) -> tuple[Tensor, Tensor]:
        """The rows of each point's four neighbours, and their weights, as `[points, 4]`.

        Zeros surround the map. With `clamp`, a point up to a pixel outside first moves to the edge.
        """
        ys, y_weights, y_valid = _neighbours(y, self.height, clamp)
        xs, x_weights, x_valid = _neighbours(x, self.width, clamp)
        # The points stay on the last axis until the end, where elementwise loops are long.
        rows = self.row_at(image, ys[:, None], xs, y_valid[:, None] & x_valid)
        return rows.flatten(0, 1).T, (y_weights[:, None] * x_weights).flatten(0, 1).T

    def sample(
        self, image: Tensor, y: Tensor, x: Tensor, clamp: bool, scale: Tensor | None = None
    ) -> Tensor:
        """The value at each point, times its `scale`, with the channels as a new last axis."""
        image, y, x = torch.broadcast_tensors(image, y, x)
        rows, weights = self.corners(image.flatten(), y.flatten(), x.flatten(), clamp)
        if scale is not None:
            weights = weights * scale.reshape(-1, 1)
        points = torch.arange(len(rows), device=rows.device)
        return self.mix(rows, weights, points, len(rows)).view(*y.shape, self.rows.shape[1])

    def mix(self, rows: Tensor, weights: Tensor, targets: Tensor, count: int) -> Tensor:
        """`count` weighted sums. Line i of `rows` and `weights` adds to `targets[i]`; they rise."""
        targets = targets[:, None].expand_as(rows).flatten()
        return _product(self.rows, weights.flatten(), rows.flatten(), targets, count, True)


def _neighbours(at: Tensor, size: int, clamp: bool) -> tuple[Tensor, Tensor, Tensor]:
    near = (at >= -1) & (at <= size) if clamp else (at > -1) & (at < size)
    at = torch.where(near, at, 0)
    if clamp:
        at = torch.where(at < 0, 0, torch.where(at >= size - 1, size - 1, at))
    low = at.detach().floor()
    part = at - low
    pixels = torch.stack([low, low + 1]).long()
    return pixels, torch.stack([1 - part, part]), near & (pixels >= 0) & (pixels < size)


def _steps(table: Tensor, *lists: Tensor) -> "zip[tuple[Tensor, ...]]":
    elements = _STEP if table.device.type == "cpu" else 64 * _STEP
    length = max(1, elements // max(1, table.shape[1]))
    return zip(*[entries.split(length) for entries in lists], strict=True)


class _Product(torch.autograd.Function):
    """`result[targets[i]] += weights[i] * table[sources[i]]`, with derivatives of any order."""

    @staticmethod
    def forward(
        table: Tensor, weights: Tensor, sources: Tensor, targets: Tensor, count: int, rising: bool
    ) -> Tensor:
        if table.device.type == _WITH_FUSED_BAGS and table.numel() and len(sources):
            if not rising:
                targets, order = targets.sort(stable=True)
                sources, weights = sources.index_select(0, order), weights.index_select(0, order)
            starts = torch.searchsorted(
                targets.contiguous(), torch.arange(count, device=table.device)
            )
            return torch.nn.functional.embedding_bag(
                sources,
                table.detach().contiguous(),
                starts,
                mode="sum",
                per_sample_weights=weights.detach(),
            )
        result = table.new_zeros(count, table.shape[1])
        for weight, source, target in _steps(table, weights, sources, targets):
            result.index_add_(0, target, table.index_select(0, source) * weight[:, None])
        return result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        table, weights, sources, targets = ctx.saved_tensors
        grad = grads[0].contiguous()
        by_table = by_weights = None
        if ctx.needs_input_grad[0]:
            by_table = _product(grad, weights, targets, sources, len(table), False)
        if ctx.needs_input_grad[1]:
            by_weights = torch.cat(
                [
                    (table.index_select(0, source) * grad.index_select(0, target)).sum(1)
                    for source, target in _steps(table, sources, targets)
                ]
            )
        return by_table, by_weights, None, None, None, None


def _product(*args: Tensor | int) -> Tensor:
    result: Tensor = _Product.apply(*args)  # type: ignore[no-untyped-call]
    return result
