"""Neighbour tables. csrc/sparse/pairs.h describes their layout."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.geometry import Geometry

KEY_BITS = 62
MAX_AXES = 7
LIMITS = f"up to {MAX_AXES} axes, whose sites fit a key of {KEY_BITS} bits"


class Tables(NamedTuple):
    out_indices: Tensor
    # Tap starts, then each pair's input place and output place, then each side's row at a place.
    pairs: list[Tensor]


def tables_of(geometry: Geometry) -> Tables:
    return geometry.tables(backend.name, _build)


def reverse(pairs: Sequence[Tensor]) -> list[Tensor]:
    """The table that takes outputs back to inputs."""
    starts, sources, targets, source_rows, target_rows = pairs
    return [starts, targets, sources, target_rows, source_rows]


def key_overflows(limits: Sequence[int]) -> Iterator[str]:
    bits = sum([(limit - 1).bit_length() for limit in limits])
    if bits > KEY_BITS:
        yield f"a site of this grid needs a key of {bits} bits, and the limit is {KEY_BITS}"


def grid_is_too_large(geometry: Geometry) -> Iterator[str]:
    if geometry.has_tables(backend.name):
        return
    if len(geometry.in_shape) > MAX_AXES:
        yield f"the grid has more than {MAX_AXES} axes"
    if geometry.kind == "submanifold":
        sizes = zip(geometry.in_shape, geometry.window.padding, strict=True)
        shape = [size + margin for size, margin in sizes]
    else:
        shape = [max(sizes) for sizes in zip(geometry.in_shape, geometry.out_shape, strict=True)]
    yield from key_overflows([geometry.batch_size, *shape])


@backend.kernel(
    "sparse_output_sites", declines=lambda _, geometry: grid_is_too_large(geometry), limits=LIMITS
)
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


def _fake_resampling(
    indices: Tensor, limits: Sequence[int], shape: Sequence[int], kernel: Sequence[int], *_: object
) -> tuple[Tensor, ...]:
    rows = torch.library.get_ctx().new_dynamic_size()
    return *_fake_pairs(indices, kernel), indices.new_empty(rows, indices.shape[1])


@library_op("submanifold_pairs", fake=lambda indices, _, kernel, __: _fake_pairs(indices, kernel))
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
