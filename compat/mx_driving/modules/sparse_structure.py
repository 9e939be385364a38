"""mx_driving's sparse tensor, and the record that its inverse convolution function reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = ["IndiceData", "SparseConvTensor"]


@dataclass(eq=False)
class IndiceData:
    """The record of an `indice_conv` call, which `indice_inverse_conv` needs to invert it.

    The layers neither make nor read it.

    Args:
        origin_spatial_shape: The grid of that call's input. It is kept, and not read.
        origin_indices: That call's `indices`, `[rows, 1 + axes]`. Only its length is read.
        unique_indices_offset: The table of that name that the call returned.
        sorted_idx_to_former_indices: The table of that name that the call returned.
        outidx_pair: The table of that name that the call returned. It is kept, and not read.
        is_subm: Whether the call was submanifold. It is kept, and not read.
    """

    origin_spatial_shape: Sequence[int]
    origin_indices: Tensor
    unique_indices_offset: Tensor
    sorted_idx_to_former_indices: Tensor
    outidx_pair: Tensor
    is_subm: bool
