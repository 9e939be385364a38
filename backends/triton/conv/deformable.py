"""Deformable convolution: a kernel samples the columns, and torch multiplies them.

The columns are several times the size of the input, so backward samples them again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import at_precision_of
from compat.backends import Limit
from compat.backends._shared.conv.columns import product_dtype
from compat.backends._shared.layout import added, joined
from compat.backends.triton import backend
from compat.backends.triton._atomics import cannot_repeat, check_atomics
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round
from compat.backends.triton._transpose import (
    from_channels_last,
    is_channels_last,
    to_channels_last,
)

_VALUES = 2**27  # Sampled at a time, unless one image has more.


def _declines(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Iterator[str]:
    mask_dtype = offset.dtype if mask is None else mask.dtype
    yield from cannot_run_or_round(x, offset.dtype, mask_dtype, weight.dtype, dtype)
    yield from cannot_repeat("input", x)


@backend.kernel(
    "deform_conv",
    casts="offset mask weight bias",
    declines=_declines,
    limits=[Limit("at least one input channel", lambda x: x.shape[1] > 0)],
    note="no deterministic gradient for the input",
    uses_tf32=tf32.in_matmuls,
)
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    offset, weight = at_precision_of(offset, x.dtype), at_precision_of(weight, x.dtype)
    mask = None if mask is None else at_precision_of(mask, x.dtype)
    bias = None if bias is None else at_precision_of(bias, x.dtype)
    window = [*stride, *padding, *dilation]
    return _convolve(x, offset, mask, weight, bias, window, groups, deform_groups, dtype)


def _new_output(x: Tensor, offset: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty((x.shape[0], weight.shape[0], *offset.shape[2:]), dtype=dtype)


def _save(
    ctx: Any,
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
    deform_groups: int,
) -> None:
    ctx.save_for_backward(x, offset, mask, weight)
    ctx.window, ctx.groups, ctx.deform_groups = window, groups, deform_groups


def _backward(
    ctx: Any, grad: Tensor, needs_x: bool, needs_weight: bool, needs_bias: bool
) -> Gradients:
    x, offset, mask, weight = ctx.saved_tensors
    window, groups, deform_groups = ctx.window, ctx.groups, ctx.deform_groups
    grad_x, grad_offset, grad_mask, grad_weight = _convolve_backward(
        grad, x, offset, mask, weight, window, groups, deform_groups, needs_x, needs_weight
    )
    return {
        "x": grad_x,
        "offset": grad_offset,
        "mask": grad_mask,
        "weight": grad_weight,
        "bias": grad.sum((0, 2, 3), dtype=torch.float32) if needs_bias else None,
    }


@library_op("triton_deform_conv", fake=_new_output, save=_save, backward=_backward, multiplies=True)
def _convolve(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    window: Sequence[int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    """Return the output. `window` is the stride, padding and dilation, each down and across."""
    layer = _Layer(x, offset, weight, window, groups, deform_groups, dtype)
    products = []
    for maps, offsets, masks in layer.chunks(to_channels_last(x, layer.dtype), offset, mask):
        columns = layer.new_columns(maps)
        layer.sample(maps, offsets, masks, columns)
        products.append(layer.outputs(columns))
    shape = x.shape[0], weight.shape[0], *offset.shape[2:]
    bias = None if bias is None else bias.contiguous()
    return from_channels_last(joined(products, 0), shape, dtype, bias)


def _fake_backward(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    needs_x: bool,
    needs_weight: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_x = x.new_empty(x.shape if needs_x else 0)
    if needs_x and is_channels_last(x):
        grad_x = torch.empty_like(x, memory_format=torch.channels_last)
    grad_mask = x.new_empty(0) if mask is None else mask.new_empty(mask.shape)
    grad_weight = weight.new_empty(weight.shape if needs_weight else 0)
    return grad_x, offset.new_empty(offset.shape), grad_mask, grad_weight


@library_op("triton_deform_conv_backward", fake=_fake_backward)
def _convolve_backward(
    grad: Tensor,
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
    deform_groups: int,
    needs_x: bool,
    needs_weight: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of x, the offset, the mask and the weight; empty if not needed."""
    if needs_x:
        check_atomics("deform_conv", "input")
    layer = _Layer(x, offset, weight, window, groups, deform_groups, grad.dtype)
    maps, rows = to_channels_last(x, layer.dtype), to_channels_last(grad, layer.dtype)
    grad_maps = maps.new_zeros(maps.shape, dtype=torch.float32) if needs_x else None
    grad_offset = offset.new_empty(offset.shape)
    grad_mask = None if mask is None else mask.new_empty(mask.shape)
    grad_matrices = []
    chunks = layer.chunks(rows, maps, offset, mask, grad_maps, grad_offset, grad_mask)
    for grad_outputs, images, offsets, masks, grad_images, grad_offsets, grad_masks in chunks:
        columns = layer.new_columns(grad_outputs) if needs_weight else None
        grad_columns = layer.columns_gradient(grad_outputs)
        layer.sample(
            images, offsets, masks, columns, grad_columns, grad_images, grad_offsets, grad_masks
        )
        if columns is not None:
            grad_matrices.append(layer.matrices_gradient(grad_outputs, columns))

    if grad_maps is None:
        grad_x = x.new_empty(0)
    elif is_channels_last(x):
        grad_x = grad_maps.permute(0, 3, 1, 2).to(x.dtype)
    else:
        grad_x = from_channels_last(grad_maps, x.shape, x.dtype)
    if needs_weight:
        parts = (
            grad_matrices if len(grad_matrices) == 1 else [part.float() for part in grad_matrices]
        )
        grad_weight = from_channels_last(added(parts), weight.shape, weight.dtype)
    else:
        grad_weight = weight.new_empty(0)
    return grad_x, grad_offset, x.new_empty(0) if grad_mask is None else grad_mask, grad_weight


class _Layer:
    """One call's sizes and weight. Columns and outputs are matrices with a row for each site."""

    def __init__(
        self,
        x: Tensor,
        offset: Tensor,
        weight: Tensor,
        window: Sequence[int],
        groups: int,
        deform_groups: int,
        dtype: torch.dtype,
    ) -> None:
        _, channels, height, width = x.shape
        outputs, group_depth, taps_down, taps_across = weight.shape
        _, _, sites_down, sites_across = offset.shape
        self.dtype, self.groups = product_dtype(x, dtype), groups
        self.sites, self.depth = sites_down * sites_across, channels // deform_groups
        self.points = deform_groups * taps_down * taps_across
        self.row_length = self.points * self.depth
        self.sizes = height, width, self.sites, sites_across
        self.constants = taps_down, taps_across, *window, channels, group_depth, self.depth
        self.matrix = to_channels_last(weight, self.dtype).view(outputs, self.row_length // groups)

    def chunks(self, *tensors: Any) -> list[Sequence[Any]]:
        """Cut tensors, or `None`, into runs of images whose columns are small enough."""
        batch = tensors[0].shape[0]
        length = max(1, _VALUES // (self.sites * self.row_length))
        if batch <= length:
            return [tensors]
        return [
            [None if tensor is None else tensor[first : first + length] for tensor in tensors]
            for first in range(0, batch, length)
        ]

    def new_columns(self, images: Tensor) -> Tensor:
        return images.new_empty((images.shape[0] * self.sites, self.row_length))

    def sample(
        self,
        maps: Tensor,
        offset: Tensor,
        mask: Tensor | None,
        columns: Tensor | None,
        grad_columns: Tensor | None = None,
        grad_maps: Tensor | None = None,
        grad_offset: Tensor | None = None,
        grad_mask: Tensor | None = None,
    ) -> None:
        """Fill `columns` if they are given, and from `grad_columns` the gradients that are."""
        offset = _dense_images(offset)
        mask = None if mask is None else _dense_images(mask)
        rows, block, warps = _tiles(self.depth, grad_columns is not None)
        programs = maps.shape[0] * cdiv(self.sites, rows) * self.points
        steps = offset.stride(0), 0 if mask is None else mask.stride(0)
        tensors = maps, offset, mask, columns, grad_columns, grad_maps, grad_offset, grad_mask
        args = *tensors, *self.sizes, *steps, *self.constants, rows, block
        launch("conv.deformable.sample", programs, *args, num_warps=warps)

    def outputs(self, columns: Tensor) -> Tensor:
        if self.groups == 1:
            return torch.nn.functional.linear(columns, self.matrix)
        outputs = columns.new_empty((columns.shape[0], self.matrix.shape[0]))
        torch.bmm(self._by_group(columns), self._matrices().mT, out=self._by_group(outputs))
        return outputs

    def columns_gradient(self, grad_outputs: Tensor) -> Tensor:
        rows = grad_outputs.flatten(0, 2)
        if self.groups == 1:
            return torch.mm(rows, self.matrix)
        grad_columns = self.new_columns(grad_outputs)
        torch.bmm(self._by_group(rows), self._matrices(), out=self._by_group(grad_columns))
        return grad_columns

    def matrices_gradient(self, grad_outputs: Tensor, columns: Tensor) -> Tensor:
        rows = grad_outputs.flatten(0, 2)
        if self.groups == 1:
            return torch.mm(rows.t(), columns)
        return torch.bmm(self._by_group(rows).mT, self._by_group(columns))

    def _matrices(self) -> Tensor:
        return torch.unflatten(self.matrix, 0, (self.groups, self.matrix.shape[0] // self.groups))

    def _by_group(self, rows: Tensor) -> Tensor:
        return torch.unflatten(rows, 1, (self.groups, rows.shape[1] // self.groups)).transpose(0, 1)


def _dense_images(maps: Tensor) -> Tensor:
    """Return `maps` with each image dense. A slice of channels, as offsets are, needs no copy."""
    _, _, height, width = maps.shape
    return maps if maps.stride()[1:] == (height * width, width, 1) else maps.contiguous()


def _tiles(depth: int, spreads: bool) -> tuple[int, int, int]:
    """Return a tile's sites and channels, and its warps."""
    block = block_for(depth, 64)
    return tile_rows(min((512 if spreads else 2048) // block, 128)), block, 4
