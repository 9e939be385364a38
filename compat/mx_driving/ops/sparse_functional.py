"""The sparse calls. As in the vendor's, `bias` is not added, and the tables can be passed back."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import pair_tables
from compat._shared.spconv1.placement import Placement, convolve, submanifold_placement

__all__ = [
    "SparseConvFunction",
    "SparseInverseConvFunction",
    "SubMConvFunction",
    "indice_conv",
    "indice_inverse_conv",
    "indice_subm_conv",
]

_Sizes = Sequence[int]
# A table carries the geometry that it was made from under this attribute, so that none is rebuilt.
_PLACEMENT = "_compat_placement"


def indice_subm_conv(
    features: Tensor,
    indices: Tensor,
    weight: Tensor,
    indices_offset: Tensor | None,
    out_spatial_shape: _Sizes,
    out_channels: int,
    batch_size: int,
    kernel_size: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    groups: int,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    _check_weight_and_groups(weight, out_channels, groups)
    shape = tuple(map(int, out_spatial_shape))
    window = sparse.make_window(len(shape), kernel_size, dilation=dilation)
    known = getattr(indices_offset, _PLACEMENT, None)
    placement = submanifold_placement(known, indices, shape, batch_size, window)
    if indices_offset is None or placement is not known:
        indices_offset = pair_tables.neighbour_table(placement.geometry)
        setattr(indices_offset, _PLACEMENT, placement)
    return convolve(features, weight, None, placement.geometry), indices, indices_offset


def indice_conv(
    features: Tensor,
    indices: Tensor,
    weight: Tensor,
    out_spatial_shape: _Sizes,
    out_channels: int,
    batch_size: int,
    kernel_size: _Sizes,
    stride: _Sizes,
    padding: _Sizes,
    dilation: _Sizes,
    groups: int,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The output, its sites, `unique_indices_offset`, `sorted_idx_to_former_indices` and
    `outidx_pair`.
    """
    _check_weight_and_groups(weight, out_channels, groups)
    window = sparse.make_window(len(out_spatial_shape), kernel_size, stride, padding, dilation)
    shape = sparse.largest_input_shape(tuple(map(int, out_spatial_shape)), window)
    geometry = sparse.strided_geometry(indices, shape, batch_size, window)
    output = convolve(features, weight, None, geometry)
    starts, order, cells = pair_tables.pair_tables(geometry)
    setattr(order, _PLACEMENT, Placement(geometry, indices))
    return output, geometry.out_indices.clone(), starts, order, cells


def indice_inverse_conv(
    features: Tensor,
    weight: Tensor,
    in_channels: int,
    out_channels: int,
    kernel_size: _Sizes,
    indice_data: Any,
) -> Tensor:
    """`indice_data` has `indice_conv`'s three tables as attributes, and its `origin_indices`."""
    _check_weight_and_groups(weight, out_channels, 1)
    if list(weight.shape[:-1]) != [*kernel_size, in_channels]:
        raise ValueError(
            f"weight is {list(weight.shape)}, not [*{list(kernel_size)}, {in_channels}, out]"
        )
    order = indice_data.sorted_idx_to_former_indices
    if placement := getattr(order, _PLACEMENT, None):
        return convolve(features, weight, None, placement.geometry, inverse=True)
    starts, rows = indice_data.unique_indices_offset, len(indice_data.origin_indices)
    return pair_tables.inverse_by_tables(features, weight, starts, order, rows)


def _check_weight_and_groups(weight: Tensor, out_channels: int, groups: int) -> None:
    if groups != 1:
        raise RuntimeError(f"groups must be 1, not {groups}")
    if weight.shape[-1:] != (out_channels,):
        raise ValueError(f"weight is {list(weight.shape)}, but out_channels is {out_channels}")


class SubMConvFunction:
    apply = staticmethod(indice_subm_conv)


class SparseConvFunction:
    apply = staticmethod(indice_conv)


class SparseInverseConvFunction:
    apply = staticmethod(indice_inverse_conv)
