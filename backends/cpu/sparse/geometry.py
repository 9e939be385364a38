"""Builds a geometry's neighbour tables in C++. csrc/sparse/pairs.h describes their layout."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends import Limit
from compat.backends.cpu import backend
from compat.backends.cpu._keys import KEY_BITS, MAX_AXES, fits_a_key
from compat.backends.cpu._native import native
from compat.backends.geometry import Geometry


class Tables(NamedTuple):
    """A geometry's output sites, and the pairs of rows that each tap joins."""

    out_indices: Tensor
    # Tap starts, then each pair's input place and output place, then each side's row at a place.
    pairs: list[Tensor]


def tables_of(geometry: Geometry) -> Tables:
    """Return the geometry's tables, which are built on first use."""
    return geometry.tables(backend.name, _build)


def reverse(pairs: Sequence[Tensor]) -> list[Tensor]:
    """Return the table that takes outputs back to inputs."""
    starts, sources, targets, source_rows, target_rows = pairs
    return [starts, targets, sources, target_rows, source_rows]


def tap_count(pairs: Sequence[Tensor]) -> int:
    """Return the number of taps in a table."""
    starts, _, _, _, _ = pairs
    return starts.shape[0] - 1


def target_count(pairs: Sequence[Tensor]) -> int:
    """Return the number of rows to which a table leads."""
    _, _, _, _, target_rows = pairs
    return target_rows.shape[0]


def _fits(geometry: Geometry) -> bool:
    if geometry.has_tables(backend.name):
        return True
    if len(geometry.in_shape) > MAX_AXES:
        return False
    if geometry.kind == "submanifold":
        sizes = zip(geometry.in_shape, geometry.window.padding, strict=True)
        shape = [size + margin for size, margin in sizes]
    else:
        shape = [max(sizes) for sizes in zip(geometry.in_shape, geometry.out_shape, strict=True)]
    return fits_a_key([geometry.batch_size, *shape])


GEOMETRY_LIMIT = Limit(
    f"at most {MAX_AXES} axes, and sites that fit a key of {KEY_BITS} bits", _fits
)


@backend.kernel("sparse_output_sites", limits=[GEOMETRY_LIMIT])
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return tables_of(geometry).out_indices


def _build(geometry: Geometry) -> Tables:
    indices, window = geometry.in_indices, geometry.window
    limits = [geometry.batch_size, *geometry.in_shape]
    if geometry.kind == "submanifold":
        *pairs, rows = _submanifold_pairs(indices, limits, window.size, window.dilation)
        return Tables(indices, [*pairs, rows, rows])
    *pairs, out_indices = _resampling_pairs(
        indices,
        limits,
        geometry.out_shape,
        window.size,
        window.stride,
        window.padding,
        window.dilation,
        geometry.kind == "transposed",
    )
    out_rows = torch.arange(out_indices.shape[0], dtype=torch.int32, device=indices.device)
    return Tables(out_indices, [*pairs, out_rows])


def _fake_pairs(indices: Tensor, kernel: Sequence[int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    starts = indices.new_empty(math.prod(kernel) + 1, dtype=torch.int64)
    rows = indices.new_empty(indices.shape[0])
    return starts, indices.new_empty(count), indices.new_empty(count), rows


def _fake_resampling(indices: Tensor, kernel: Sequence[int]) -> tuple[Tensor, ...]:
    rows = torch.library.get_ctx().new_dynamic_size()
    return *_fake_pairs(indices, kernel), indices.new_empty(rows, indices.shape[1])


@library_op("submanifold_pairs", fake=_fake_pairs)
def _submanifold_pairs(
    indices: Tensor, limits: Sequence[int], kernel: Sequence[int], dilation: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return native().submanifold_pairs(indices.contiguous(), limits, kernel, dilation)


@library_op("resampling_pairs", fake=_fake_resampling)
def _resampling_pairs(
    indices: Tensor,
    limits: Sequence[int],
    out_shape: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    return native().resampling_pairs(
        indices.contiguous(), limits, out_shape, kernel, stride, padding, dilation, transposed
    )
