"""Sparse calls over explicit tables of pairs. The layers do not need them, and are faster."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat._ops.sparse.tap_tables import convolve_by_taps, max_pool_by_taps, tap_tables

__all__ = [
    "fused_indice_conv",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    ksize: PerAxis = 3,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    out_padding: PerAxis = 0,
    subm: bool = False,
    transpose: bool = False,
    grid: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output sites, each tap's input and output rows `[taps, 2, rows]`, and their counts."""
    window = sparse.make_window(len(spatial_shape), ksize, stride, padding, dilation)
    where = indices, tuple(map(int, spatial_shape)), int(batch_size), window
    if subm:
        return tap_tables(sparse.submanifold_geometry(*where))
    if transpose:
        return tap_tables(sparse.transposed_geometry(*where, out_padding))
    return tap_tables(sparse.strided_geometry(*where))


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
) -> Tensor:
    tables = indice_pairs, indice_pair_num, num_activate_out
    return convolve_by_taps(features, filters, None, *tables, inverse)


def fused_indice_conv(
    features: Tensor,
    filters: Tensor,
    bias: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool,
    subm: bool,
) -> Tensor:
    tables = indice_pairs, indice_pair_num, num_activate_out
    return convolve_by_taps(features, filters, bias, *tables, inverse)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
) -> list[Tensor]:
    leaves = features.detach().requires_grad_(), filters.detach().requires_grad_()
    with torch.enable_grad():
        output = indice_conv(*leaves, indice_pairs, indice_pair_num, len(out_bp), inverse)
    return list(torch.autograd.grad(output, leaves, out_bp))


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    return max_pool_by_taps(features, indice_pairs, indice_pair_num, num_activate_out)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    leaf = features.detach().requires_grad_()
    with torch.enable_grad():
        output = indice_maxpool(leaf, indice_pairs, indice_pair_num, len(out_features))
    return torch.autograd.grad(output, leaf, out_bp)[0]
