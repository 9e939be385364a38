"""spconv 1's differentiable forms of the functions in `spconv.ops`, with their arguments."""

from torch import Tensor

from compat._shared.function import Function
from compat.spconv import ops
from compat.spconv.pytorch.functional import SparseMaxPoolFunction, indice_maxpool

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
    algo: int = 0,
) -> Tensor:
    """Convolve rows of features over the pairs of a strided or transposed layer."""
    return ops.indice_conv(features, filters, indice_pairs, indice_pair_num, num_activate_out)


def indice_inverse_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: int = 0,
) -> Tensor:
    """Convolve rows of features backwards over an earlier layer's pairs."""
    return ops.indice_conv(
        features, filters, indice_pairs, indice_pair_num, num_activate_out, inverse=True
    )


def indice_subm_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: int = 0,
) -> Tensor:
    """Convolve rows of features over the pairs of a submanifold layer."""
    return ops.indice_conv(
        features, filters, indice_pairs, indice_pair_num, num_activate_out, subm=True
    )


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
