"""Sparse convolution, as a gather, a product and a scatter for each tap."""

from typing import NamedTuple

from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Value,
    arange,
    concat,
    constant,
    fixed,
    full,
    given,
    op,
    ops,
    run,
    where,
)
from compat.backends.onnx._rows import reduced_into
from compat.backends.onnx.sparse._tables import KEYS_FIT, first_at_site, neighbours_of, spread_of

# With so few weights in a tap, one product over all taps is quicker, zeros and all.
_NARROW = 512


@backend.kernel("sparse_conv", limits=[KEYS_FIT])
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    outputs, inputs, taps = fixed(weight.shape[0]), fixed(weight.shape[-1]), geometry.window.volume
    rows, weights = given(features), given(weight).reshape(outputs, taps * inputs).permute(1, 0)
    is_submanifold = geometry.kind == "submanifold"
    sites = geometry.in_indices if inverse or is_submanifold else geometry.out_indices
    by_tap = _split(weights, constant([inputs] * taps), taps)
    zeros = full(0.0, given(sites).size(0), outputs)
    if is_submanifold and taps == 1:
        total = rows @ weights
    elif is_submanifold or inverse:
        table = given(neighbours_of(geometry) if is_submanifold else spread_of(geometry).targets)
        if inputs * outputs <= _NARROW:
            columns = concat([rows, full(0.0, 1, inputs)]).take(table.permute(1, 0))
            total = columns.reshape(table.size(1), taps * inputs) @ weights
        else:
            targets, sources = _pairs(table, taps, without=taps // 2 if is_submanifold else None)
            start = rows @ by_tap.pop(taps // 2) if is_submanifold else zeros
            total = _added(start, rows, by_tap, sources, targets)
    else:
        table = given(spread_of(geometry).targets)
        if not geometry._in_sites.ordered:  # Rows that share a site are added up first.
            first = first_at_site(geometry)
            rows = reduced_into(full(0.0, rows.size(0), inputs), first[:, None], rows, "add")
            table = where(first.eq(arange(rows.size(0))), table, -1)
        total = _added(zeros, rows, by_tap, *_pairs(table, taps))
    total = total if bias is None else total + given(bias)
    return run(total, (sites.shape[0], outputs), features.dtype)


class _ByTap(NamedTuple):
    """One side of the pairs, tap after tap, with each tap's number of them."""

    rows: Value
    counts: Value


def _pairs(table: Value, taps: int, without: int | None = None) -> tuple[_ByTap, _ByTap]:
    """Return the columns and the entries of a table's pairs, but for those of one tap."""
    if without is not None:
        table = table.take(constant([tap for tap in range(taps) if tap != without]))
    places, counts = (table >= 0).flatten().nonzero(), (table >= 0).long().sum(1)
    columns = places % table.size(1).clamp(1)  # onnxruntime refuses 0, even with no places.
    return _ByTap(columns, counts), _ByTap(table.flatten().take(places), counts)


def _added(
    total: Value, rows: Value, weights: list[Value], sources: _ByTap, targets: _ByTap
) -> Value:
    """Add each tap's products to `total`. No two of one tap go to the same row."""
    reads = _split(sources.rows, sources.counts, len(weights))
    writes = _split(targets.rows[:, None], targets.counts, len(weights))
    for read, weight, write in zip(reads, weights, writes, strict=True):
        total = op("ScatterND", total, write, rows.take(read) @ weight, reduction="add")
    return total


def _split(value: Value, sizes: Value, parts: int) -> list[Value]:
    return ops("Split", value, sizes, dtypes=[value.dtype] * parts, axis=0)
