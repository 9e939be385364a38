from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from compat._shared.spconv1.tensor import SparseConvTensor

__all__ = ["IndiceData", "SparseConvTensor"]


@dataclass(eq=False)
class IndiceData:
    """What `indice_inverse_conv` needs of the call that it inverts."""

    origin_spatial_shape: Sequence[int]
    origin_indices: Tensor
    unique_indices_offset: Tensor
    sorted_idx_to_former_indices: Tensor
    outidx_pair: Tensor
    is_subm: bool
