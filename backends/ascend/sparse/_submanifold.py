"""Submanifold layers. The vendor's call is right for a cube, over distinct sites."""

import itertools
import math
from functools import partial

import torch
from torch import Tensor

from compat._base.devices import product_of
from compat._base.padding import pad
from compat.backends._shared.layout import padded_to, trimmed_to
from compat.backends._shared.sparse.repeats import over_first_rows
from compat.backends.ascend.sparse._calls import channels_within, in_tiles, sparse_calls
from compat.backends.ascend.sparse._tables import Tables, in_3d
from compat.backends.geometry import Geometry

_DENSE_GRID = 400_000_000  # Up to this, the vendor finds neighbours in one dense grid.
_LONGEST_LINE = 2**14  # The bytes from one line of its map to the next are cut to 16 bits.
_WORKSPACE_VALUES = 2**28  # The bytes of up to two copies of the float32 rows are counted in int32.


def most_channels(geometry: Geometry) -> int:
    """Return the most channels for one call, whose workspace is counted in 32 bits."""
    return channels_within(_WORKSPACE_VALUES, len(geometry.in_indices))


def convolve(features: Tensor, taps: Tensor, tables: Tables) -> Tensor:
    """Run a submanifold layer, with its kernel padded to a cube. `taps` is `[*kernel, in, out]`."""
    geometry, indices = tables.geometry, tables.distinct
    side, axes = max(geometry.window.size), axis_order(geometry)
    assert axes is not None
    if taps.shape[:3] != (side,) * 3:
        margins = [(side - size) // 2 for size in reversed(taps.shape[:3]) for _ in range(2)]
        taps = pad(taps, (0, 0, 0, 0, *margins))
    if axes != (0, 1, 2):
        indices = torch.stack([indices[:, 0], *(indices[:, 1 + axis] for axis in axes)], 1)
        taps = taps.permute(*axes, 3, 4)
    channels = taps.shape[4]
    if is_on_a_950(geometry):  # It adds the wrong rows to an output of other counts.
        taps = padded_to(8, taps)
    shape = [in_3d(geometry.in_shape)[axis] for axis in axes]
    window = [side] * 3, [1] * 3, [side // 2] * 3, [1] * 3

    def call(rows: Tensor, part: Tensor) -> Tensor:
        sizes = shape, part.shape[4], geometry.batch_size
        results: tuple[Tensor, Tensor, Tensor] = sparse_calls().indice_subm_conv(
            rows, indices, part, tables.neighbours, *sizes, *window, 1, None
        )
        output, _, tables.neighbours = results
        return output

    tiled = partial(in_tiles, call, taps=taps, most=most_channels(geometry))
    output = over_first_rows(tiled, features, taps[(side // 2,) * 3], tables.repeats)
    return trimmed_to(channels, output)


def is_on_a_950(geometry: Geometry) -> bool:
    """Tell whether a geometry's sites are on a 950."""
    return product_of(geometry.in_indices.device) == "A5"


def axis_order(geometry: Geometry) -> tuple[int, ...] | None:
    """Return the first order of the axes that the vendor's map of the grid can hold, if any."""
    shape = in_3d(geometry.in_shape)
    for axes in itertools.permutations(range(3)):
        if _map_holds([shape[axis] for axis in axes], geometry):
            return axes
    return None


def _map_holds(shape: list[int], geometry: Geometry) -> bool:
    depth, height, width = (size + max(geometry.window.size) - 1 for size in shape)
    lines = geometry.batch_size * depth * height
    if math.prod((depth, height, width)) <= _DENSE_GRID:
        return shape[2] <= _LONGEST_LINE and lines * width < 2**31
    used_lines = min(lines, len(geometry.in_indices))
    return shape[1] <= _LONGEST_LINE and lines <= 2**30 and used_lines * width < 2**31
