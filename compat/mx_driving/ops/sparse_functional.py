"""mx_driving's sparse convolutions as functions, which also return tables to pass back.

In each, `features` and `weight` get gradients, and the weight is cast to the features' dtype. As in
mx_driving, no bias is added. Taps are numbered in the order of the flattened kernel.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import pair_tables
from compat._shared.function import Function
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
    """Convolve rows of features at their own sites, and return the table of neighbours too.

    Args:
        features: The input rows, `[rows, in_channels]`.
        indices: Each row's site, as integers `[rows, 1 + axes]`, with the sample in column 0.
        weight: The kernel, `[*kernel_size, in_channels, out_channels]`.
        indices_offset: The table from an earlier call, or `None`. It is reused if it was made for
            the same sites and kernel, and otherwise a new one is made.
        out_spatial_shape: The cells along each axis of the grid, for both input and output.
        out_channels: The size of the weight's last axis.
        batch_size: The number of samples.
        kernel_size: The kernel's size along each axis, which must be odd.
        stride: Accepted and ignored.
        padding: Accepted and ignored, since the kernel is centred on each site.
        dilation: The spacing of the kernel's taps along each axis.
        groups: It must be 1.
        bias: Accepted and ignored.

    Returns:
        output: The output rows, `[rows, out_channels]`.
        indices: The argument `indices` itself.
        indices_offset: For each row and then each tap, the row that it reads or -1, as int32
            `[rows * taps]`.
    """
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
    """Convolve rows of features onto every site that they reach, and return the tables too.

    The tables describe pairs, where pair `p` is input row `p // taps` under tap `p % taps`.

    Args:
        features: The input rows, `[rows, in_channels]`.
        indices: Each row's site, as integers `[rows, 1 + axes]`, with the sample in column 0.
        weight: The kernel, `[*kernel_size, in_channels, out_channels]`.
        out_spatial_shape: The cells along each axis of the output's grid. The input's grid is taken
            to be the largest that gives it.
        out_channels: The size of the weight's last axis.
        batch_size: The number of samples.
        kernel_size: The kernel's size along each axis.
        stride: The step between windows along each axis.
        padding: The empty cells added at both ends of each axis.
        dilation: The spacing of the kernel's taps along each axis.
        groups: It must be 1.
        bias: Accepted and ignored.

    Returns:
        output: The output rows, `[output rows, out_channels]`.
        out_indices: Their sites, sorted, as int32 `[output rows, 1 + axes]`.
        unique_indices_offset: Where each output row's pairs start in the next table, and where the
            last row's end, as int32 `[output rows + 1]`.
        sorted_idx_to_former_indices: The pairs in order of their output row, as int32
            `[rows * taps]`. Those that reach no output come first.
        outidx_pair: Each pair's output site, or a row of -1, as int32 `[rows * taps, 1 + axes]`.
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
    """Convolve the output rows of an `indice_conv` call back onto that call's input sites.

    Args:
        features: A row for each of that call's outputs, `[output rows, in_channels]`.
        weight: The kernel, `[*kernel_size, in_channels, out_channels]`.
        in_channels: The channels of `features`.
        out_channels: The channels of the result.
        kernel_size: The kernel's size along each axis, which must be that call's.
        indice_data: An `IndiceData` of that call, or any object with its attributes. The very
            tables that the call returned let a backend's kernel run, and copies of them are
            convolved in plain torch.

    Returns:
        A row for each of that call's inputs in their order, `[rows, out_channels]`.
    """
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


class SubMConvFunction(Function):
    """The class form of `indice_subm_conv`, which is called through `apply`."""

    apply = staticmethod(indice_subm_conv)
    """Call `indice_subm_conv` with the same arguments."""


class SparseConvFunction(Function):
    """The class form of `indice_conv`, which is called through `apply`."""

    apply = staticmethod(indice_conv)
    """Call `indice_conv` with the same arguments."""


class SparseInverseConvFunction(Function):
    """The class form of `indice_inverse_conv`, which is called through `apply`."""

    apply = staticmethod(indice_inverse_conv)
    """Call `indice_inverse_conv` with the same arguments."""
