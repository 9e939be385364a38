"""Sparse convolution and pooling. A layer builds a `Geometry`, then runs an op over it."""

from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import (
    make_window,
    strided_geometry,
    strided_shape,
    submanifold_geometry,
    transposed_geometry,
    transposed_shape,
)
from compat._ops.sparse.pool import sparse_avg_pool, sparse_max_pool
from compat._ops.sparse.sites import check_features, checked_indices
from compat.backends.geometry import Geometry, Window

__all__ = [
    "Geometry",
    "Window",
    "check_features",
    "checked_indices",
    "make_window",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "strided_geometry",
    "strided_shape",
    "submanifold_geometry",
    "transposed_geometry",
    "transposed_shape",
]
