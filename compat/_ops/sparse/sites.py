"""Checks of a sparse tensor's parts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.errors import BadValueError
from compat._base.exporting import is_exporting_to_onnx
from compat._base.torch_private import write_count
from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.tensors import check_floating, check_integer, check_same_device
from compat.backends._shared.sparse.sites import Sites

_OUTSIDE = "a row of a sparse tensor's indices is outside its batch_size or its spatial_shape"


class Carried(NamedTuple):
    """What a layer leaves on its output: its sites, and the user's tensor that equalled them."""

    sites: Sites
    indices: Tensor
    version: int | None


def read_sites(
    indices: Tensor, shape: Sequence[int], batch_size: int, carried: Carried | None = None
) -> tuple[Sites, Tensor | None]:
    """Return the `carried` sites if they still hold, or else a checked copy of `indices`.

    `indices` is `[rows, 1 + axes]`: each row's sample, and then its place in a grid of `shape`.

    A GPU is not waited for. There a bad row is moved into the grid, a later call raises, and the
    second result is a `[rows, 1]` mask of such rows, whose results the caller must make NaN.
    """
    if carried is not None and _still_holds(carried, indices, shape, batch_size):
        return carried.sites, None
    _check_sizes(indices, shape, batch_size)
    if is_exporting_to_onnx():
        return Sites(indices.to(torch.int32, copy=True), tuple(shape), batch_size), None
    if defers(indices) and batch_size > 0 and len(indices):
        inside = _moved_inside(indices, (batch_size, *shape))
        outside = flag_invalid((inside == indices).all(1, keepdim=True), _OUTSIDE)
        return Sites(inside.int(), tuple(shape), batch_size), outside
    _check_values(indices, shape, batch_size)
    # Models edit `indices` in place, even before backward.
    private = indices.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    return Sites(private, tuple(shape), batch_size), None


def _still_holds(carried: Carried, indices: Tensor, shape: Sequence[int], batch_size: int) -> bool:
    sites = carried.sites
    if carried.indices is not indices or sites.shape != shape:
        return False
    if not same_batch_size(sites.batch_size, batch_size):
        return False
    # This is quick on a CPU, and it sees edits that torch does not count.
    if indices.is_cpu and not is_exporting_to_onnx():
        return torch.equal(indices, sites.indices)
    return carried.version is not None and carried.version == write_count(indices)


def same_batch_size(first: int, second: int) -> bool:
    """Tell whether two batch sizes are known to be equal. An exporter may be following either."""
    return first is second or is_known(first == second)


def _moved_inside(indices: Tensor, limits: Sequence[int]) -> Tensor:
    # A tensor of the limits would have to be copied from the host, which waits.
    inside = indices.clone(memory_format=torch.contiguous_format)
    for column, limit in zip(inside.unbind(1), limits, strict=True):
        column.clamp_(0, limit - 1)
    return inside


def checked_indices(indices: Tensor, shape: Sequence[int], batch_size: int) -> Tensor:
    """Return `indices` as contiguous int32, once every row is known to lie in grid and batch."""
    _check_sizes(indices, shape, batch_size)
    _check_values(indices, shape, batch_size)
    return indices.to(torch.int32).contiguous()


def _check_sizes(indices: Tensor, shape: Sequence[int], batch_size: int) -> None:
    check_integer("indices", indices)
    if indices.dim() != 2 or indices.shape[1] != 1 + len(shape):
        raise BadValueError(
            f"indices must have shape [rows, {1 + len(shape)}] for spatial_shape {list(shape)}, "
            f"not {list(indices.shape)}"
        )
    if not all(1 <= size <= MAX_COUNT for size in shape):
        raise ValueError(f"spatial_shape {list(shape)} must have sizes from 1 to {MAX_COUNT}")
    if is_known(batch_size < 0) or is_known(batch_size > MAX_COUNT):
        raise BadValueError(f"batch_size must be from 0 to {MAX_COUNT}, not {batch_size}")
    if is_known(indices.shape[0] > MAX_COUNT):
        raise ValueError(f"indices has {len(indices)} rows, and the limit is {MAX_COUNT}")


def _check_values(indices: Tensor, shape: Sequence[int], batch_size: int) -> None:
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


def check_features(features: Tensor, indices: Tensor) -> None:
    """Check that `features` is a floating matrix with a row for each row of `indices`."""
    check_floating("features", features)
    if features.dim() != 2:
        raise ValueError(f"features must have shape [rows, channels], not {list(features.shape)}")
    if is_known(features.shape[0] != indices.shape[0]):
        raise ValueError(
            f"features has {features.shape[0]} rows, but indices has {indices.shape[0]}"
        )
    check_same_device(features=features, indices=indices)
