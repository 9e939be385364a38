"""Differentiable sparse calls over the tables of `sparse_ops.get_indice_pairs`."""

from torch import Tensor

from compat.mmcv.ops import sparse_ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops.sparse_ops import indice_maxpool

__all__ = [
    "SparseConvFunction",
    "SparseInverseConvFunction",
    "SparseMaxPoolFunction",
    "SubMConvFunction",
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_subm_conv",
]


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables)


def indice_inverse_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables, inverse=True)


def indice_subm_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables, subm=True)


class SparseConvFunction(Function):
    apply = staticmethod(indice_conv)


class SparseInverseConvFunction(Function):
    apply = staticmethod(indice_inverse_conv)


class SubMConvFunction(Function):
    apply = staticmethod(indice_subm_conv)


class SparseMaxPoolFunction(Function):
    apply = staticmethod(indice_maxpool)
