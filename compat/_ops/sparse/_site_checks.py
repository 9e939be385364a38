"""Checks that a sparse tensor's indices lie in its grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph, is_exporting_to_onnx
from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.tensors import check_integer
from compat.backends._shared.sparse.sites import Sites

_OUTSIDE = "a row of a sparse tensor's indices is outside its batch_size or its spatial_shape"


def checked_sites(
    indices: Tensor, shape: Sequence[int], batch_size: int
) -> tuple[Sites, Tensor | None]:
    """Return a checked copy of `indices`, and the mask of bad rows that `read_sites` describes."""
    check_sizes(indices, shape, batch_size)
    if is_exporting_to_onnx():
        return Sites(indices.to(torch.int32, copy=True), tuple(shape), batch_size), None
    if defers(indices) and batch_size > 0 and len(indices):
        inside = _moved_inside(indices, (batch_size, *shape))
        outside = flag_invalid((inside == indices).all(1, keepdim=True), _OUTSIDE)
        return Sites(inside.int(), tuple(shape), batch_size), outside
    check_range(indices, shape, batch_size)
    # Models edit `indices` in place, even before backward.
    private = indices.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    return Sites(private, tuple(shape), batch_size), None


def _moved_inside(indices: Tensor, limits: Sequence[int]) -> Tensor:
    # A tensor of the limits would have to be copied from the host, which waits.
    inside = indices.clone(memory_format=torch.contiguous_format)
    for column, limit in zip(inside.unbind(1), limits, strict=True):
        column.clamp_(0, limit - 1)
    return inside


def check_sizes(indices: Tensor, shape: Sequence[int], batch_size: int) -> None:
    """Check the dtype and shape of `indices`, and the sizes of the grid."""
    check_integer("indices", indices)
    if indices.dim() != 2 or indices.shape[1] != 1 + len(shape):
        raise BadValueError(
            f"indices must have shape [rows, {1 + len(shape)}] for spatial_shape {list(shape)}, "
            f"not {list(indices.shape)}"
        )
    if not all(1 <= size <= MAX_COUNT for size in shape):
        raise ValueError(f"spatial_shape {list(shape)} must have sizes from 1 to {MAX_COUNT}")
    if builds_a_graph():  # The program checks the rest as it runs.
        return
    if is_known(batch_size < 0) or is_known(batch_size > MAX_COUNT):
        raise BadValueError(f"batch_size must be from 0 to {MAX_COUNT}, not {batch_size}")
    if is_known(indices.shape[0] > MAX_COUNT):
        raise ValueError(f"indices has {len(indices)} rows, and the limit is {MAX_COUNT}")


def check_range(indices: Tensor, shape: Sequence[int], batch_size: int) -> None:
    """Wait for `indices`, and raise an error that names a row outside the grid or the batch."""
    if is_exporting_to_onnx() or len(indices) == 0:
        return
    # Reducing along contiguous rows is many times as fast as down four columns.
    columns = indices.t().contiguous()
    extremes = torch.stack([columns.amin(1), columns.amax(1)]).cpu()
    # Under torch.func, torch 2.6 cannot run tolist().
    lows, highs = ([int(value) for value in row] for row in extremes)
    for column, limit in enumerate((batch_size, *shape)):
        if lows[column] < 0 or highs[column] >= limit:
            value = lows[column] if lows[column] < 0 else highs[column]
            row = int((columns[column] == value).nonzero()[0])
            fault = (
                f"sample index {value}, outside batch_size {batch_size}"
                if column == 0
                else f"coordinate {value} on axis {column - 1}, outside spatial_shape {list(shape)}"
            )
            raise ValueError(f"row {row} of indices has {fault}")


def equal_sites(left: Tensor, right: Tensor) -> bool:
    """Compare two tensors of indices, which waits for their device."""
    if left.shape != right.shape or left.device != right.device:
        return False
    dtype = torch.promote_types(left.dtype, right.dtype)
    return torch.equal(left.to(dtype), right.to(dtype))
