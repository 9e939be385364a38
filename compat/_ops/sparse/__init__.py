"""Sparse convolution and pooling. A layer builds a `Geometry`, then runs an op over it."""

from compat._ops.sparse.carrier import SiteCarrier
from compat._ops.sparse.combine import (
    add_aligned,
    add_over_union,
    add_rows,
    first_rows_at_sites,
    join_aligned,
)
from compat._ops.sparse.conv import load_libraries_for_sparse_conv, sparse_conv
from compat._ops.sparse.dense import from_dense, to_dense
from compat._ops.sparse.geometry import (
    PerAxis,
    geometry_of_kind,
    largest_input_shape,
    make_window,
    odd_window,
    per_axis,
    strided_geometry,
    strided_shape,
    submanifold_geometry,
    transposed_geometry,
    transposed_shape,
    window_of,
)
from compat._ops.sparse.global_pool import global_avg_pool, global_max_pool
from compat._ops.sparse.points import gather_by_voxel, pad_with_mean, placed_points
from compat._ops.sparse.pool import sparse_avg_pool, sparse_max_pool
from compat._ops.sparse.sites import (
    carried_by_key,
    check_features,
    checked_indices,
    same_batch_size,
)
from compat._ops.sparse.snapshot import (
    SiteSnapshot,
    counted_copy,
    plain_indices,
    require_same_sites,
    same_sites,
)
from compat._ops.sparse.weight_layouts import centred_weight
from compat.backends._shared.sparse.hints import Hints
from compat.backends.geometry import Geometry, Window

__all__ = [
    "Geometry",
    "Hints",
    "PerAxis",
    "SiteCarrier",
    "SiteSnapshot",
    "Window",
    "add_aligned",
    "add_over_union",
    "add_rows",
    "carried_by_key",
    "centred_weight",
    "check_features",
    "checked_indices",
    "counted_copy",
    "first_rows_at_sites",
    "from_dense",
    "gather_by_voxel",
    "geometry_of_kind",
    "global_avg_pool",
    "global_max_pool",
    "join_aligned",
    "largest_input_shape",
    "load_libraries_for_sparse_conv",
    "make_window",
    "odd_window",
    "pad_with_mean",
    "per_axis",
    "placed_points",
    "plain_indices",
    "require_same_sites",
    "same_batch_size",
    "same_sites",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "strided_geometry",
    "strided_shape",
    "submanifold_geometry",
    "to_dense",
    "transposed_geometry",
    "transposed_shape",
    "window_of",
]
