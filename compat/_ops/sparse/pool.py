"""Pooling over a sparse geometry's windows.

`features` is `[rows, channels]`, with a row for each input site. A result has a row for each output
site, and the features' dtype.
"""

from functools import partial

from torch import Tensor

from compat._base.exporting import builds_a_graph
from compat._ops.sparse._graph_layer import traced_layer
from compat._ops.sparse._slabs import pool_slab
from compat._ops.sparse.geometry import (
    expose_bad_sites,
    make_window,
    sample_indices,
    strided_geometry,
)
from compat._ops.sparse.sites import check_features
from compat.backends.geometry import Geometry, Window
from compat.dispatch import Draw, Form, Op, Samples


def _sample(
    rows: int, shape: tuple[int, ...], window: Window, channels: int, draw: Draw
) -> tuple[Tensor, Geometry]:
    geometry = strided_geometry(sample_indices(draw, rows, shape), shape, 2, window)
    # Coarse values, so that windows hold ties and zeros.
    return draw.floats((draw.raw_normal(channels, rows) * 4).round() / 4).t(), geometry


def _distinct_sample(draw: Draw) -> tuple[Tensor, Geometry]:
    sites = sample_indices(draw, 60, (7, 9)).cpu().unique(dim=0).flip(0).to(draw.device)
    return draw.normal(len(sites), 8), strided_geometry(sites, (7, 9), 2, make_window(2, 3, 2, 1))


_SAMPLES: Samples = {
    "overlapping": partial(_sample, 900, (9, 24, 21), make_window(3, 3, 2, 1), 19),
    "tiling": partial(_sample, 80, (12, 9), make_window(2, 2, 2), 32),
    "dilated": partial(_sample, 25, (31,), make_window(1, 3, 1, 2, 2), 1),
    "distinct": _distinct_sample,
    "empty": partial(_sample, 0, (4, 4), make_window(2, 2, 2), 3),
}
_max_pool = Op[Tensor](
    "sparse_max_pool", Form("features[rows Channels]", picks=True, choose_part=pool_slab)
)
_avg_pool = Op[Tensor]("sparse_avg_pool", Form("features[rows Channels]", choose_part=pool_slab))


@_max_pool.define(_SAMPLES)
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    """Return the largest of 0 and the rows in each window.

    Every row that equals it gets the whole gradient.
    """
    check_features(features, geometry.in_indices)
    if builds_a_graph():
        return traced_layer("max_pool", geometry, features)
    return expose_bad_sites(_max_pool.dispatch(features, geometry), geometry)


@_avg_pool.define(_SAMPLES)
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    """Return the mean of the rows in each window, in which empty cells do not count."""
    check_features(features, geometry.in_indices)
    if builds_a_graph():
        return traced_layer("avg_pool", geometry, features)
    return expose_bad_sites(_avg_pool.dispatch(features, geometry), geometry)
