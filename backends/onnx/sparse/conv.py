"""Sparse convolution, as a gather, a product and a scatter for each tap."""

from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, arange, concat, fixed, full, given, op, run, where
from compat.backends.onnx._rows import reduced_into
from compat.backends.onnx.sparse._tables import KEYS_FIT, first_at_site, neighbours_of, spread_of

# With so few weights in a tap, one product over all taps is quicker, zeros and all.
_NARROW = 512


@backend.kernel("sparse_conv", limits=[KEYS_FIT])
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    outputs, inputs, taps = fixed(weight.shape[0]), fixed(weight.shape[-1]), geometry.window.volume
    rows, weights = given(features), given(weight).reshape(outputs, taps, inputs).permute(1, 2, 0)
    is_submanifold = geometry.kind == "submanifold"
    sites = geometry.in_indices if inverse or is_submanifold else geometry.out_indices
    if is_submanifold and taps == 1:
        total = rows @ weights[0]
    elif is_submanifold or inverse:
        sources = given(neighbours_of(geometry) if is_submanifold else spread_of(geometry).targets)
        if inputs * outputs <= _NARROW:
            columns = concat([rows, full(0.0, 1, inputs)]).take(sources.permute(1, 0))
            columns = columns.reshape(sources.size(1), taps * inputs)
            total = columns @ weights.reshape(taps * inputs, outputs)
        else:
            total = _gathered(rows, weights, sources, taps, is_submanifold)
    else:
        total = _scattered(rows, weights, geometry, given(sites).size(0))
    total = total if bias is None else total + given(bias)
    return run(total, (sites.shape[0], outputs), features.dtype)


def _added(total: Value, targets: Value, products: Value) -> Value:
    """Add the products to rows of `total` that all differ."""
    return op("ScatterND", total, targets[:, None], products, reduction="add")


def _gathered(rows: Value, weights: Value, sources: Value, taps: int, has_centre: bool) -> Value:
    """Convolve by a table of the row that each tap reads for each output."""
    centre = taps // 2 if has_centre else None
    total = (
        full(0.0, sources.size(1), weights.size(2)) if centre is None else rows @ weights[centre]
    )
    for tap in range(taps):
        if tap != centre:
            targets = (sources >= 0)[tap].nonzero()
            total = _added(total, targets, rows.take(sources[tap].take(targets)) @ weights[tap])
    return total


def _scattered(rows: Value, weights: Value, geometry: Geometry, count: Value) -> Value:
    """Convolve by the table of the output that each tap feeds from each row."""
    targets = given(spread_of(geometry).targets)
    if not geometry._in_sites.ordered:  # Rows that share a site are added up first.
        first = first_at_site(geometry)
        rows = reduced_into(full(0.0, rows.size(0), rows.size(1)), first[:, None], rows, "add")
        targets = where(first.eq(arange(rows.size(0))), targets, -1)
    total = full(0.0, count, weights.size(2))
    for tap in range(geometry.window.volume):
        sources = (targets >= 0)[tap].nonzero()
        total = _added(total, targets[tap].take(sources), rows.take(sources) @ weights[tap])
    return total
