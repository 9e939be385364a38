"""Convolution and pooling over tables of pairs, and sums of sparse tensors whose sites differ.

`ops` describes the tables and the arguments. The features, filters and bias get gradients.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops import sparse
from compat._shared.function import Function
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch import ops
from compat.spconv.pytorch._operands import features_and_indices
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.ops import indice_maxpool

__all__ = [
    "SparseAvgPoolImplicitGemmFunction",
    "SparseConvFunction",
    "SparseImplicitGemmFunction",
    "SparseInverseConvFunction",
    "SparseMaxPoolFunction",
    "SparseMaxPoolImplicitGemmFunction",
    "SubMConvFunction",
    "implicit_gemm",
    "indice_avgpool_implicit_gemm",
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_maxpool_implicit_gemm",
    "indice_subm_conv",
    "sparse_add",
    "sparse_add_hash_based",
]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Return the sum of sparse tensors over the union of their sites.

    Args:
        *tens: One or more tensors with the same `spatial_shape`, `batch_size` and channels. The
            features of each get gradients.

    Returns:
        A tensor with one row for each distinct site, sorted by site. It has the `indice_dict` of
            the first operand that has exactly those rows in that order, or else an empty one.
    """
    each_features, each_indices = features_and_indices("sparse_add", tens)
    shape, batch_size = tens[0]._extent()
    features, indices = sparse.add_over_union(each_features, each_indices, shape, batch_size)
    for operand in tens:
        if sparse.same_sites(operand.indices, indices):
            total = operand.replace_feature(features)
            total.indices = sparse.plain_indices(operand.indices)
            return total
    total = tens[0].replace_feature(features)
    total.indices, total.indice_dict = indices, {}
    return total


def sparse_add_hash_based(*tens: SparseConvTensor) -> SparseConvTensor:
    """Return the sum of sparse tensors over the union of their sites, as `sparse_add` does."""
    return sparse_add(*tens)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: ConvAlgo,
    *options: Any,
) -> Tensor:
    """Convolve rows of features over the pairs of a strided or transposed layer.

    The `options` are those that follow `algo` in `ops.indice_conv`, from `timer` to `act_type`.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return ops.indice_conv(features, filters, *tables, False, False, algo, *options)


def indice_inverse_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: ConvAlgo,
    *options: Any,
) -> Tensor:
    """Convolve backwards over an earlier layer's pairs, with the arguments of `indice_conv`."""
    tables = indice_pairs, indice_pair_num, num_activate_out
    return ops.indice_conv(features, filters, *tables, True, False, algo, *options)


def indice_subm_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: ConvAlgo,
    *options: Any,
) -> Tensor:
    """Convolve over a submanifold layer's pairs, with the arguments of `indice_conv`."""
    tables = indice_pairs, indice_pair_num, num_activate_out
    return ops.indice_conv(features, filters, *tables, False, True, algo, *options)


def implicit_gemm(
    features: Tensor,
    filters: Tensor,
    pair_fwd: Tensor,
    pair_bwd: Tensor,
    pair_mask_fwd_splits: Sequence[Tensor],
    pair_mask_bwd_splits: Sequence[Tensor],
    mask_argsort_fwd_splits: Sequence[Tensor],
    mask_argsort_bwd_splits: Sequence[Tensor],
    num_activate_out: int,
    masks: Sequence[Any],
    is_train: bool,
    is_subm: bool,
    *options: Any,
) -> Tensor:
    """Convolve rows of features over `pair_fwd`, which is the only table that is read.

    The `options` are those that follow `is_subm` in `ops.implicit_gemm`, from `timer` on.
    """
    tables = pair_fwd, pair_mask_fwd_splits, mask_argsort_fwd_splits, num_activate_out, masks
    return ops.implicit_gemm(features, filters, *tables, is_train, is_subm, *options)[0]


def indice_maxpool_implicit_gemm(
    features: Tensor, indice_pairs_fwd: Tensor, indice_pairs_bwd: Tensor, num_activate_out: int
) -> Tensor:
    """Return for each output row the largest of 0 and the input rows in `indice_pairs_fwd`."""
    return ops.indice_maxpool_implicit_gemm(features, indice_pairs_fwd, num_activate_out)


def indice_avgpool_implicit_gemm(
    features: Tensor,
    indice_pairs_fwd: Tensor,
    indice_pairs_bwd: Tensor,
    num_activate_out: int,
    calc_count: bool,
) -> Tensor:
    """Return for each output row the mean of the input rows in `indice_pairs_fwd`."""
    return ops.indice_avgpool_implicit_gemm(features, indice_pairs_fwd, num_activate_out, False)[0]


class SparseConvFunction(Function):
    """The class form of `indice_conv`, which is called through `apply`."""

    apply = staticmethod(indice_conv)
    """Call `indice_conv` with the same arguments."""


class SparseInverseConvFunction(Function):
    """The class form of `indice_inverse_conv`, which is called through `apply`."""

    apply = staticmethod(indice_inverse_conv)
    """Call `indice_inverse_conv` with the same arguments."""


class SubMConvFunction(Function):
    """The class form of `indice_subm_conv`, which is called through `apply`."""

    apply = staticmethod(indice_subm_conv)
    """Call `indice_subm_conv` with the same arguments."""


class SparseImplicitGemmFunction(Function):
    """The class form of `implicit_gemm`, which is called through `apply`."""

    apply = staticmethod(implicit_gemm)
    """Call `implicit_gemm` with the same arguments."""


class SparseMaxPoolFunction(Function):
    """The class form of `indice_maxpool`, which is called through `apply`."""

    apply = staticmethod(indice_maxpool)
    """Call `indice_maxpool` with the same arguments."""


class SparseMaxPoolImplicitGemmFunction(Function):
    """The class form of `indice_maxpool_implicit_gemm`, which is called through `apply`."""

    apply = staticmethod(indice_maxpool_implicit_gemm)
    """Call `indice_maxpool_implicit_gemm` with the same arguments."""


class SparseAvgPoolImplicitGemmFunction(Function):
    """The class form of `indice_avgpool_implicit_gemm`, which is called through `apply`."""

    apply = staticmethod(indice_avgpool_implicit_gemm)
    """Call `indice_avgpool_implicit_gemm` with the same arguments."""
