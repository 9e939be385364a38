"""Differentiable sparse convolution and pooling over the tables of `get_indice_pairs`."""

from torch import Tensor

from compat.mmcv.ops import sparse_ops
from compat.mmcv.ops._function import Function, applied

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


@applied
def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    """Convolve rows of features over the pairs of a strided or transposed layer.

    `features` and `filters` get gradients. No bias is added.

    Args:
        features: The input rows, `[rows, in_channels]`.
        filters: The weight, `[*kernel_size, in_channels, out_channels]`.
        indice_pairs: The integer pairs from `get_indice_pairs`, `[taps, 2, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.
        num_activate_out: The number of output rows.

    Returns:
        The output rows, `[num_activate_out, out_channels]`, in the features' dtype or autocast's.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables)


@applied
def indice_inverse_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    """Convolve rows of features backwards over an earlier layer's pairs.

    The arguments and the result are those of `indice_conv`, but `features` has a row for each of
    that layer's outputs, and `num_activate_out` is the number of its input rows.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables, inverse=True)


@applied
def indice_subm_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
) -> Tensor:
    """Convolve rows of features over the pairs of a submanifold layer.

    The arguments and the result are those of `indice_conv`, with `num_activate_out` equal to the
    number of input rows.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return sparse_ops.indice_conv(features, filters, *tables, subm=True)


@applied
def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Return what `sparse_ops.indice_maxpool` does, which is `[num_activate_out, channels]`."""
    return sparse_ops.indice_maxpool(features, indice_pairs, indice_pair_num, num_activate_out)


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


class SparseMaxPoolFunction(Function):
    """The class form of `indice_maxpool`, which is called through `apply`."""

    apply = staticmethod(indice_maxpool)
    """Call `indice_maxpool` with the same arguments."""
