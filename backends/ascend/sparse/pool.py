"""Strided sparse pools. mx_driving has none, but its convolution's tables give the windows."""

from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.scatter.segments import take_by_column
from compat.backends._shared.sparse.window_max import window_max
from compat.backends.ascend import backend
from compat.backends.ascend._driving import missing_from_driving
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.scatter._largest import MOST_ROWS, first_largest
from compat.backends.ascend.sparse._limits import HAS_OUTPUTS, POOL_LIMITS
from compat.backends.ascend.sparse._tables import declines_without_tables, most_pairs, tables_of
from compat.backends.geometry import Geometry


class _Windows(NamedTuple):
    """The input row and the output row of each pair, and each output's number of pairs."""

    in_rows: Tensor
    out_rows: Tensor
    sizes: Tensor


def _max_declines(features: Tensor, geometry: Geometry) -> tuple[str, ...]:
    return declines_without_tables(features) or missing_from_driving("scatter_max", features.device)


@backend.kernel(
    "sparse_max_pool",
    needs=mx_driving,
    declines=_max_declines,
    limits=[
        *POOL_LIMITS,
        Limit("up to 2^24 rows in all windows", lambda geometry: most_pairs(geometry) <= MOST_ROWS),
        HAS_OUTPUTS,
    ],
)
@on_its_device
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    in_rows, out_rows, sizes = geometry.tables("ascend windows", _windows_of)

    def largest_of(members: Tensor) -> Tensor:
        return take_by_column(members, first_largest(members, out_rows, len(sizes))).clamp(min=0)

    members = features.float().index_select(0, in_rows)
    return window_max(members, out_rows, largest_of).to(features.dtype)


@backend.kernel(
    "sparse_avg_pool",
    needs=mx_driving,
    declines=declines_without_tables,
    limits=[*POOL_LIMITS, HAS_OUTPUTS],
)
@on_its_device
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    in_rows, out_rows, sizes = geometry.tables("ascend windows", _windows_of)
    members = features.float().index_select(0, in_rows)
    sums = members.new_zeros(len(sizes), features.shape[1]).index_add_(0, out_rows, members)
    return (sums / sizes[:, None]).to(features.dtype)


def _windows_of(geometry: Geometry) -> _Windows:
    """Find the rows in each window, and set the geometry's output sites. It waits for the NPU."""
    tables = tables_of(geometry)
    (indices, offsets, order, _), sites = tables.find_pairs(tables.indices)
    geometry.out_indices = tables.on_own_axes(sites)
    unused = int(offsets[0])
    # A table of each pair's row, since an integer division on an NPU may go through float32.
    rows = torch.arange(len(indices), dtype=torch.int32, device=indices.device)
    rows = rows[:, None].expand(-1, geometry.window.volume).flatten()
    later_starts = offsets[1:-1]
    is_start = torch.zeros_like(order).index_add_(0, later_starts, torch.ones_like(later_starts))
    out_rows = is_start[unused:].cumsum(0, dtype=torch.int32)
    return _Windows(rows.index_select(0, order[unused:]), out_rows, offsets.diff())
