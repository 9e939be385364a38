"""The bilinear sampler of the RoI ops and the dense convolutions.

A sample is a weighted sum of pixels, so sampling is a sparse matrix times a table of pixels. Only
the matrix is kept for backward, and never the gathered pixels.
"""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.scatter.row_sums import weighted_row_sums


class Pixels:
    """Maps `[images, channels, height, width]`, held as a table with a row for each pixel.

    The table is in the working dtype, and ends in a row of zeros that stands for every place
    outside. Coordinates are in pixels, and a pixel's value lies at whole numbers.
    """

    def __init__(self, maps: Tensor) -> None:
        images, channels, self.height, self.width = maps.shape
        self.outside = images * self.height * self.width
        rows = widen(maps).permute(0, 2, 3, 1).reshape(self.outside, channels)
        self.rows = torch.cat([rows, rows.new_zeros(1, channels)])

    def row_at(self, image: Tensor, y: Tensor, x: Tensor, valid: Tensor) -> Tensor:
        """Return the row of each pixel, or the row of zeros where it is not `valid`."""
        return torch.where(valid, (image * self.height + y) * self.width + x, self.outside)

    def corners(self, image: Tensor, y: Tensor, x: Tensor, clamp: bool) -> tuple[Tensor, Tensor]:
        """Return the rows of each point's four neighbours, and their weights: `[points, 4]`.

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
        """Return the value at each point times its `scale`, with the channels as a last axis."""
        image, y, x = torch.broadcast_tensors(image, y, x)
        rows, weights = self.corners(image.flatten(), y.flatten(), x.flatten(), clamp)
        if scale is not None:
            weights = weights * scale.reshape(-1, 1)
        points = torch.arange(len(rows), device=rows.device)
        return self.mix(rows, weights, points, len(rows)).view(*y.shape, self.rows.shape[1])

    def summed_samples(self, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """Return the clamped samples summed over the last axis, which the channels replace."""
        image, y, x = torch.broadcast_tensors(image, y, x)
        rows, weights = self.corners(image.flatten(), y.flatten(), x.flatten(), clamp=True)
        shape, count = y.shape[:-1], y.shape[:-1].numel()
        targets = torch.arange(count, device=rows.device)[:, None].expand(-1, y.shape[-1])
        return self.mix(rows, weights, targets.flatten(), count).view(*shape, self.rows.shape[1])

    def mix(self, rows: Tensor, weights: Tensor, targets: Tensor, count: int) -> Tensor:
        """Return `count` weighted sums of the table's rows, as `weighted_row_sums` does."""
        return weighted_row_sums(self.rows, rows, weights, targets, count)


def _neighbours(at: Tensor, size: int, clamp: bool) -> tuple[Tensor, Tensor, Tensor]:
    near = (at >= -1) & (at <= size) if clamp else (at > -1) & (at < size)
    at = torch.where(near, at, 0)
    if clamp:
        at = torch.where(at < 0, 0, torch.where(at >= size - 1, size - 1, at))
    low = at.detach().floor()
    part = at - low
    pixels = torch.stack([low, low + 1]).long()
    return pixels, torch.stack([1 - part, part]), near & (pixels >= 0) & (pixels < size)
