"""The records of tables that an `indice_dict` holds, as a program or a pickle makes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from compat.spconv.core import ConvAlgo


@dataclass(eq=False, repr=False)
class IndiceData:
    """What an `indice_key` stores: a layer's window and sites, and its native table of pairs.

    The record that a layer stores is read-only, makes its tables when they are first read, and also
    has those of `ImplicitGemmIndiceData`. A convolution that finds a record of your own under its
    key runs over that record's pairs.

    Args:
        out_indices: The layer's output sites, as int32 `[output rows, 1 + axes]`.
        indices: The layer's input sites, as int32 `[rows, 1 + axes]`.
        indice_pairs: The pairs, as `ops.get_indice_pairs` gives them.
        indice_pair_num: The count of each tap's pairs, as that function gives it.
        spatial_shape: The size of the input's grid along each axis.
        out_spatial_shape: The size of the output's grid along each axis.
        is_subm: Whether the layer was submanifold, so that its outputs lie at its input's sites.
        algo: The layer's `algo`.
        ksize: The kernel's size along each axis.
        stride: The stride along each axis. A submanifold layer stores 1.
        dilation: The spacing of the kernel's taps along each axis.
        padding: The padding along each axis. A submanifold layer stores what centres its kernel.
        voxel_num: Kept as an attribute, and otherwise ignored.
    """

    out_indices: Tensor
    indices: Tensor
    indice_pairs: Tensor
    indice_pair_num: Tensor
    spatial_shape: Sequence[int]
    out_spatial_shape: Sequence[int]
    is_subm: bool
    algo: ConvAlgo
    ksize: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int]
    voxel_num: Any = None


@dataclass(eq=False, repr=False)
class ImplicitGemmIndiceData:
    """What an `indice_key` stores for a layer whose `algo` is one of implicit GEMM.

    `ops.get_indice_pairs_implicit_gemm` describes the tables, from `pair_fwd` to `masks`. The other
    arguments are those of `IndiceData`, and the last two are only kept.
    """

    out_indices: Tensor
    indices: Tensor
    pair_fwd: Tensor
    pair_bwd: Tensor
    pair_mask_fwd_splits: list[Tensor]
    pair_mask_bwd_splits: list[Tensor]
    mask_argsort_fwd_splits: list[Tensor]
    mask_argsort_bwd_splits: list[Tensor]
    masks: list[Any]
    spatial_shape: Sequence[int]
    out_spatial_shape: Sequence[int]
    is_subm: bool
    algo: ConvAlgo
    ksize: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int]
    in_voxel_num: Any = None
    out_voxel_num: Any = None


Record = IndiceData | ImplicitGemmIndiceData
