"""Bilinear samples of maps, in whose coordinates a pixel's value lies at whole numbers."""

from compat.backends.onnx._graph import Value, concat, full, op, stack, where


class Pixels:
    """Maps `[images, channels, height, width]`, as a table with a row for each pixel.

    The table ends in a row of zeros, which stands for every place outside.
    """

    def __init__(self, maps: Value) -> None:
        self.channels, self.height, self.width = (maps.size(axis) for axis in (1, 2, 3))
        self._outside = maps.size(0) * self.height * self.width
        rows = maps.permute(0, 2, 3, 1).reshape(self._outside, self.channels)
        self._rows = concat([rows, full(0.0, 1, self.channels)])

    def at(self, image: Value, y: Value, x: Value, valid: Value | None = None) -> Value:
        """Return these pixels, or zeros where not `valid`, with the channels as a last axis."""
        row = (image * self.height + y) * self.width + x
        return self._rows.take(row if valid is None else where(valid, row, self._outside))

    def sample(self, image: Value, y: Value, x: Value, clamp: bool) -> Value:
        """Return the value at each point, with the channels as a last axis.

        Zeros surround the map. With `clamp`, a point up to a pixel outside first moves to the edge.
        """
        first, *others = (
            self.at(image, row, column, has_row & has_column) * (down * across)[..., None]
            for row, down, has_row in neighbours(y, self.height, clamp)
            for column, across, has_column in neighbours(x, self.width, clamp)
        )
        return sum(others, first)


def neighbours(at: Value, size: Value, clamp: bool) -> list[tuple[Value, Value, Value]]:
    """Return the two pixels beside each coordinate, each with its weight and whether it exists."""
    side = size.float()
    is_near = (at >= -1) & (at <= side) if clamp else (at > -1) & (at < side)
    at = where(is_near, at, 0.0)
    at = at.clamp(0, side - 1) if clamp else at
    low = op("Floor", at)
    pairs = (low.long(), 1 - (at - low)), (low.long() + 1, at - low)
    return [(pixel, weight, is_near & (pixel >= 0) & (pixel < size)) for pixel, weight in pairs]


def grid_samples(maps: Value, x: Value, y: Value) -> Value:
    """Return `[images, channels, a, b]` at points `[images, a, b]`, with zeros around the maps.

    Here 0 and 1 are a map's outer edges. A point that is not finite gives 0.
    """
    grid = stack([x, y], 3)
    grid = where(op("Abs", grid) < 2, grid * 2 - 1, -3.0)
    return op("GridSample", maps, grid, mode="bilinear", padding_mode="zeros", align_corners=0)
