"""Turns a tensor of any rank, with an index along one axis, into a matrix of rows, and back."""

import math

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, is_surely_zero, is_tracing_for_onnx
from compat._ops._checks.limits import MAX_COUNT, check_product, check_values
from compat._ops._checks.memory import check_writable
from compat._ops._checks.tensors import check_same_device, check_shape, check_tensor


def aligned_index(name: str, index: Tensor, src: Tensor, dim: int) -> Tensor:
    """Return `index` with the rank of `src`, and one place on the other axes where it repeats.

    An index of one axis lies along `dim`, and any other along the first axes. Its length along
    `dim` is not checked.
    """
    shape = list(index.shape)
    if len(shape) == 1:
        shape = [1] * dim + shape
    shape += [1] * (src.dim() - len(shape))
    fits = len(shape) == src.dim()
    for axis in range(src.dim()):
        fits = fits and (axis == dim or shape[axis] == 1 or shape[axis] == src.shape[axis])
    if not fits:
        raise misfit(name, index, src, dim)
    aligned = index.reshape(shape) if index.dim() != len(shape) else index
    for axis in range(src.dim()):
        if axis != dim and shape[axis] > 1 and aligned.stride(axis) == 0:
            aligned = aligned.narrow(axis, 0, 1)
    for axis in _growing_axes(src, dim):
        aligned = aligned.expand([src.shape[at] if at == axis else -1 for at in range(src.dim())])
    return aligned


def _growing_axes(src: Tensor, dim: int) -> list[int]:
    """Return the axes before `dim` that may have one place only in the sample of `dynamo=False`."""
    return [axis for axis in range(dim) if is_tracing_for_onnx() and src.shape[axis] == 1]


def misfit(name: str, index: Tensor, src: Tensor, dim: int) -> ValueError:
    """Return the error for an index whose shape does not go with that of `src`."""
    return ValueError(
        f"{name} of shape {list(index.shape)} does not broadcast to src of shape "
        f"{list(src.shape)} along axis {dim}"
    )


def last_axis_of(name: str, index: Tensor, src: Tensor) -> int:
    """Return the number of the last axis of `index`, along which a segment function works."""
    check_tensor("src", src)
    check_tensor(name, index)
    if not 1 <= index.dim() <= src.dim():
        raise ValueError(
            f"{name} must have at least one axis and no more than src, which has {src.dim()}, "
            f"but has shape {list(index.shape)}"
        )
    return index.dim() - 1


class Layout:
    """Which axes of a tensor become a matrix's rows, and which its channels.

    The axes along which the aligned `index` varies are the batch. The rows run over the batch and
    then over `dim`. All other axes are channels, which share their row's index.
    """

    def __init__(self, src: Tensor, index: Tensor, dim: int) -> None:
        others = [axis for axis in range(src.dim()) if axis != dim]
        growing = _growing_axes(src, dim)
        batch = [axis for axis in others if index.shape[axis] != 1 or axis in growing]
        channels = [axis for axis in others if axis not in batch]
        self.dim, self.is_batched = dim, len(batch) > 0
        self._shape, self._dtype = list(src.shape), src.dtype
        self._order = [*batch, dim, *channels]
        self._batch_sizes = [src.shape[axis] for axis in batch]
        self._channel_sizes = [src.shape[axis] for axis in channels]
        self.batch, self.channels = math.prod(self._batch_sizes), math.prod(self._channel_sizes)

    def check_length(self, name: str, length: int) -> None:
        """Refuse a tensor that is too large with `length` places along `dim`."""
        check_product(name, (self.batch, length), "rows", MAX_COUNT)
        check_values(name, self.batch, length, self.channels)

    def check_out(self, out: Tensor, src: Tensor, length: int | str = "any") -> None:
        """Check that `out` is like `src`, but for its `length` along `dim`."""
        check_shape("out", out, *self._shape[: self.dim], length, *self._shape[self.dim + 1 :])
        check_same_device(src=src, out=out)
        if out.dtype != self._dtype:
            raise TypeError(f"out must have the dtype of src, {self._dtype}, not {out.dtype}")
        check_writable("out", out)

    def to_rows(self, tensor: Tensor) -> Tensor:
        """Return a tensor that is like `src`, but for its length, as `[rows, channels]`."""
        rows = self.batch * tensor.shape[self.dim]
        return tensor.permute(self._order).reshape(rows, self.channels)

    def from_rows(self, rows: Tensor, length: int) -> Tensor:
        """Undo `to_rows` for a tensor of this `length`. The result is contiguous."""
        places = [self._order.index(axis) for axis in range(len(self._order))]
        shaped = rows.reshape(*self._batch_sizes, length, *self._channel_sizes)
        return shaped.permute(places).contiguous()

    def joined(self, index: Tensor, step: int) -> Tensor:
        """Return the aligned `index` as one list, with `step` more for each member of the batch."""
        lines = index.permute(self._order).reshape(self.batch, index.shape[self.dim])
        if self.is_batched:
            lines = lines + step * torch.arange(self.batch, device=index.device)[:, None]
        return lines.flatten()

    def places_along_dim(self, row_numbers: Tensor) -> Tensor:
        """Return the place in `src` of each row. The number of rows, for none, gives its length."""
        length = self._shape[self.dim]
        if not self.is_batched or is_surely_zero(length):
            return row_numbers
        step = row_numbers.new_full((), length).clamp(min=1) if is_exporting_to_onnx() else length
        members = row_numbers // step  # An exporter has no remainder by a size.
        return torch.where(members < self.batch, row_numbers - members * length, length)
