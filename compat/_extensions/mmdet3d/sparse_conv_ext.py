"""mmdet3d's copy of spconv 1.0, whose layers pass tables of pairs from one entry to the next.

The arguments are those of `mmcv.ops.sparse_ops`. Tables from `get_indice_pairs` lead to the same
kernels as our own layers do, and any others to plain torch. The entries for each number of axes and
each dtype are one function, and no result has a gradient.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._base.torch_private import autocast_off_everywhere
from compat._extensions.mmdet3d._kept_graphs import kept_gradients, run_and_keep
from compat._ops import sparse
from compat._ops._checks.tensors import check_floating, check_floats
from compat._ops.sparse.lazy_tables import geometry_behind, lazy_tables, place_layer
from compat._ops.sparse.spconv_tables import off_centre_tables
from compat._ops.sparse.tap_tables import convolve_by_taps, gradients, max_pool_by_taps
from compat._shared.spconv1.placement import convolve

__all__ = [
    "fused_indice_conv_fp32",
    "fused_indice_conv_half",
    "get_indice_pairs_2d",
    "get_indice_pairs_3d",
    "get_indice_pairs_4d",
    "get_indice_pairs_grid_2d",
    "get_indice_pairs_grid_3d",
    "indice_conv_backward_fp32",
    "indice_conv_backward_half",
    "indice_conv_fp32",
    "indice_conv_half",
    "indice_maxpool_backward_fp32",
    "indice_maxpool_backward_half",
    "indice_maxpool_fp32",
    "indice_maxpool_half",
]

_Sizes = Sequence[int]


def get_indice_pairs_3d(
    indices: Tensor,
    batch_size: int,
    out_shape: _Sizes,
    spatial_shape: _Sizes,
    ksize: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    out_padding: _Sizes,
    subm: int,
    transpose: int,
) -> list[Tensor]:
    """Return a layer's output sites, its pairs `[taps, 2, rows]` and each tap's count, as int32."""
    refuse_onnx("tables of sparse pairs")
    shape = tuple(map(int, spatial_shape))
    window = sparse.make_window(len(shape), ksize, stride, padding, dilation)
    where = indices, shape, batch_size, window
    if subm and any(size % 2 == 0 for size in window.size):
        _, pairs, counts = off_centre_tables(*where)
        return [indices, pairs.transpose(0, 1).contiguous(), counts]
    geometry, out_indices = place_layer(*where, out_padding, bool(subm), bool(transpose))
    if tuple(map(int, out_shape)) != geometry.out_shape:
        raise ValueError(
            f"out_shape must be {list(geometry.out_shape)} for this layer, not {list(out_shape)}"
        )
    return [out_indices, *lazy_tables(geometry)]


def get_indice_pairs_grid_3d(
    indices: Tensor,
    grid: Tensor,
    batch_size: int,
    out_shape: _Sizes,
    spatial_shape: _Sizes,
    ksize: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    out_padding: _Sizes,
    subm: int,
    transpose: int,
) -> list[Tensor]:
    """Do as `get_indice_pairs_3d` does. `grid` is scratch memory, which is not used."""
    layer = ksize, stride, padding, dilation, out_padding, subm, transpose
    return get_indice_pairs_3d(indices, batch_size, out_shape, spatial_shape, *layer)


def indice_conv_fp32(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: int,
    subm: int,
) -> Tensor:
    """Convolve `[rows, in]` by `[*kernel, in, out]`, to `[num_activate_out, out]`."""
    check_floating("features", features)
    check_floating("filters", filters)
    run = partial(_convolve, indice_pairs, indice_pair_num, num_activate_out, bool(inverse))
    if geometry := geometry_behind(indice_pairs, indice_pair_num):
        return run_and_keep(run, (geometry, bool(inverse)), features, filters)
    return run(features.detach(), filters.detach())


def indice_conv_backward_fp32(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: int,
    subm: int,
) -> list[Tensor]:
    """Return the gradients of the features and the filters, given that of the output."""
    check_floating("features", features)
    check_floating("filters", filters)
    check_floats("out_bp", out_bp, "rows", "channels")
    run = partial(_convolve, indice_pairs, indice_pair_num, len(out_bp), bool(inverse))
    setting = geometry_behind(indice_pairs, indice_pair_num), bool(inverse)
    return kept_gradients(run, setting, features, filters, out_bp)


@torch.no_grad()
def fused_indice_conv_fp32(
    features: Tensor,
    filters: Tensor,
    bias: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: int,
    subm: int,
) -> Tensor:
    """Convolve as `indice_conv_fp32` does, and add a `bias` of shape `[out]`."""
    check_floating("filters", filters)
    tables = indice_pairs, indice_pair_num, num_activate_out
    return _convolve(*tables, bool(inverse), features, filters, bias)


@torch.no_grad()
def indice_maxpool_fp32(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Return for each output row the largest of 0 and the input rows paired with it."""
    return _max_pool(indice_pairs, indice_pair_num, num_activate_out, features)


def indice_maxpool_backward_fp32(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    """Return the features' gradient. Every row that equals its result gets the whole of it."""
    run = partial(_max_pool, indice_pairs, indice_pair_num, len(out_features))
    return gradients(run, out_bp, features)[0]


def _convolve(
    pairs: Tensor,
    counts: Tensor,
    rows: int,
    inverse: bool,
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    """Convolve in the features' dtype, since the backward pass has no autocast."""
    if filters.dim() < 3:
        raise ValueError(f"filters must have shape [*kernel, in, out], not {list(filters.shape)}")
    # Layers that share a key use the first one's pairs, with as many of their own taps as it has.
    taps = filters.flatten(0, -3)[: len(pairs)]
    geometry = _fitting_geometry(pairs, counts, rows, inverse)
    with autocast_off_everywhere():
        if geometry is None or len(taps) < len(pairs):
            return convolve_by_taps(features, taps, bias, pairs, counts, rows, inverse)
        return convolve(features, taps.unflatten(0, geometry.window.size), bias, geometry, inverse)


def _max_pool(pairs: Tensor, counts: Tensor, rows: int, features: Tensor) -> Tensor:
    if geometry := _fitting_geometry(pairs, counts, rows, inverse=False):
        return sparse.sparse_max_pool(features, geometry)
    return max_pool_by_taps(features, pairs, counts, rows)


def _fitting_geometry(
    pairs: Tensor, counts: Tensor, rows: int, inverse: bool
) -> sparse.Geometry | None:
    """Return the geometry behind the tables, if there is one and it leads to so many rows."""
    geometry = geometry_behind(pairs, counts)
    if geometry and rows == len(geometry.in_indices if inverse else geometry.out_indices):
        return geometry
    return None


get_indice_pairs_2d = get_indice_pairs_4d = get_indice_pairs_3d
get_indice_pairs_grid_2d = get_indice_pairs_grid_3d
indice_conv_half = indice_conv_fp32
indice_conv_backward_half = indice_conv_backward_fp32
fused_indice_conv_half = fused_indice_conv_fp32
indice_maxpool_half = indice_maxpool_fp32
indice_maxpool_backward_half = indice_maxpool_backward_fp32

# The project's layers never call this, and the vendor's package must not load inside a model.
sparse.load_libraries_for_sparse_conv()
