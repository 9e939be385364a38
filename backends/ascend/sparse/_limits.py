"""The limits of mx_driving's sparse calls. Those of its strided tables hold for the pools too."""

import math

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend._driving import RECENT_CHIP, has_recent_chip
from compat.backends.ascend.sparse import _strided, _submanifold
from compat.backends.ascend.sparse._tables import tables_of
from compat.backends.geometry import Geometry

_MOST_SIDE = 3  # The vendor's manual allows no more.
_MOST_SUBMANIFOLD_SIDE = 7  # Its tests on a 910 go this far.
_MOST_SUBMANIFOLD_ROWS = 2**22  # A core holds a quarter of its rows' neighbours at once, unchecked.
_MOST_CELLS = 2**30  # The vendor sorts the cells' numbers as float32 bit patterns.


def is_pointwise(geometry: Geometry) -> bool:
    """Tell whether a layer is a plain matrix product, which needs none of the vendor's calls."""
    return geometry.kind == "submanifold" and geometry.window.volume == 1


def _is_strided(geometry: Geometry) -> bool:
    return geometry.kind != "submanifold"


def _needs_neighbours(geometry: Geometry) -> bool:
    return geometry.kind == "submanifold" and geometry.window.volume > 1


def _chip_has_the_calls(features: Tensor, geometry: Geometry) -> bool:
    return is_pointwise(geometry) or has_recent_chip(features)


def _has_up_to_3_axes(geometry: Geometry) -> bool:
    return len(geometry.window.size) <= 3 or is_pointwise(geometry)


def _is_undilated(geometry: Geometry) -> bool:
    size, dilation = geometry.window.size, geometry.window.dilation
    return not any(size[axis] > 1 and dilation[axis] > 1 for axis in range(len(size)))


def _sides_fit(geometry: Geometry) -> bool:
    is_wider = geometry.kind == "submanifold" and not _submanifold.is_on_a_950(geometry)
    return max(geometry.window.size) <= (_MOST_SUBMANIFOLD_SIDE if is_wider else _MOST_SIDE)


def _submanifold_rows_fit(geometry: Geometry) -> bool:
    return not _needs_neighbours(geometry) or len(geometry.in_indices) <= _MOST_SUBMANIFOLD_ROWS


def _submanifold_grid_fits(geometry: Geometry) -> bool:
    return not _needs_neighbours(geometry) or _submanifold.axis_order(geometry) is not None


def _strided_cells_fit(geometry: Geometry) -> bool:
    cells = geometry.batch_size * math.prod(geometry.out_shape)
    return not _is_strided(geometry) or cells <= _MOST_CELLS


def _strided_pairs_fit(geometry: Geometry) -> bool:
    return not _is_strided(geometry) or len(geometry.in_indices) * geometry.window.volume < 2**31


def _strided_rows_fit(geometry: Geometry) -> bool:
    return not _is_strided(geometry) or _strided.most_channels(geometry) != 0


def _has_outputs(geometry: Geometry) -> bool:
    return not _is_strided(geometry) or tables_of(geometry).has_outputs


_WINDOW_LIMITS = (
    NO_EMPTY_TENSOR,
    Limit("no transposed layer", lambda geometry: geometry.kind != "transposed"),
    Limit("up to 3 axes", _has_up_to_3_axes),
    Limit("no dilation", _is_undilated),  # The vendor ignores it.
)
_STRIDED_KEY_LIMITS = (
    Limit("up to 2^30 output cells in a strided layer's batch", _strided_cells_fit),
    Limit("under 2^31 rows x taps in a strided layer", _strided_pairs_fit),
)
# This may wait for the device, so it goes last.
HAS_OUTPUTS = Limit("at least one output row", _has_outputs)

# The vendor's submanifold table comes only with a convolution.
POOL_LIMITS = (
    RECENT_CHIP,
    Limit("no submanifold window", _is_strided),
    *_WINDOW_LIMITS,
    Limit(f"window sides up to {_MOST_SIDE}", _sides_fit),
    *_STRIDED_KEY_LIMITS,
)

CONV_LIMITS = (
    Limit(RECENT_CHIP.text, _chip_has_the_calls),
    *_WINDOW_LIMITS,
    Limit(
        f"kernel sides up to {_MOST_SIDE}, "
        f"or {_MOST_SUBMANIFOLD_SIDE} in a submanifold layer on a 910",
        _sides_fit,
    ),
    Limit("up to 2^22 rows in a submanifold layer", _submanifold_rows_fit),
    Limit("a submanifold grid within 32-bit keys and 16-bit strides", _submanifold_grid_fits),
    *_STRIDED_KEY_LIMITS,
    # Even 16 channels of more rows would pass a 32-bit offset.
    Limit("under 2^27 input or output rows in a strided layer", _strided_rows_fit),
)
