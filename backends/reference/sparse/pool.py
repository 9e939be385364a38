"""Pools over a sparse geometry's pairs. `compat._ops.sparse.pool` states each op."""

from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.scatter.segments import raise_to_largest
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends._shared.sparse.window_max import window_max
from compat.backends.geometry import Geometry
from compat.backends.reference import backend


@backend.kernel("sparse_max_pool")
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    """Return the largest of 0 and the rows in each window."""
    pairs = pairs_of(geometry)
    members = widen(features).index_select(0, pairs.in_rows)
    shape = len(geometry.out_indices), features.shape[1]

    def largest_of(rows: Tensor) -> Tensor:
        return raise_to_largest(rows.new_zeros(shape), rows, pairs.out_rows)

    return window_max(members, pairs.out_rows, largest_of).to(features.dtype)


@backend.kernel("sparse_avg_pool")
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    """Return the mean of the rows in each window."""
    pairs, rows = pairs_of(geometry), len(geometry.out_indices)
    members = widen(features).index_select(0, pairs.in_rows)
    sums = members.new_zeros(rows, features.shape[1]).index_add_(0, pairs.out_rows, members)
    counts = members.new_zeros(rows).index_add_(0, pairs.out_rows, members.new_ones(len(members)))
    return (sums / counts[:, None]).to(features.dtype)
