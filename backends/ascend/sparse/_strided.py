"""Strided and inverse layers. The vendor keeps one of the rows at a site, so they are merged."""

import math
from functools import partial

import torch
from torch import Tensor

from compat.backends._shared.layout import padded_to, trimmed_to
from compat.backends._shared.sparse.reach import reaches_any_output
from compat.backends._shared.sparse.site_runs import sorted_sites
from compat.backends.ascend.sparse._calls import channels_within, in_tiles, sparse_calls
from compat.backends.ascend.sparse._tables import Pairs, Tables, in_3d, most_pairs, window_in_3d
from compat.backends.geometry import Geometry

_EXACT_PAIRS = 2**24  # Backward takes a pair's number apart in float32.


def most_channels(geometry: Geometry) -> int:
    """Return the most channels for one call, whose kernels find a value at a 32-bit offset."""
    outputs = min(most_pairs(geometry), geometry.batch_size * math.prod(geometry.out_shape))
    return channels_within(2**31, max(outputs, len(geometry.in_indices)))


def convolve(features: Tensor, taps: Tensor, tables: Tables) -> Tensor:
    """Run a strided layer, and set its geometry's output sites. `taps` is `[*kernel, in, out]`."""
    geometry, channels = tables.geometry, taps.shape[4]
    if tables.repeats is not None:
        firsts, places = tables.repeats
        features = features.new_zeros(len(firsts), features.shape[1]).index_add(0, places, features)
    learns = torch.is_grad_enabled() and (features.requires_grad or taps.requires_grad)
    if learns:  # Other counts would pass here, and raise in backward.
        features, taps = padded_to(16, features), padded_to(16, padded_to(16, taps, 3))
    taps = padded_to(8, taps)
    if learns and len(features) * geometry.window.volume > _EXACT_PAIRS:
        output, sites = _convolve_by_rows(features, taps, tables)
    else:
        output, sites, tables.pairs = _resample(features, tables.distinct, taps, geometry)
    geometry.out_indices = tables.on_own_axes(sites)
    return trimmed_to(channels, output)


def _convolve_by_rows(features: Tensor, taps: Tensor, tables: Tables) -> tuple[Tensor, Tensor]:
    """Convolve some rows at a time, and add the results at each output site."""
    geometry = tables.geometry
    rows = _EXACT_PAIRS // geometry.window.volume
    parts = [
        _resample(values, indices, taps, geometry)[:2]
        for values, indices in zip(features.split(rows), tables.distinct.split(rows), strict=True)
        if _has_outputs(tables.on_own_axes(indices), geometry)
    ]
    outputs, reached = zip(*parts, strict=True)
    limits = geometry.batch_size, *in_3d(geometry.out_shape)
    sites, places = sorted_sites(torch.cat(reached), limits)
    total = taps.new_zeros(len(sites), taps.shape[4], dtype=torch.float32)
    return total.index_add(0, places, torch.cat(outputs).float()), sites


def _has_outputs(indices: Tensor, whole: Geometry) -> bool:
    sizes = whole.batch_size, whole.in_shape, whole.out_shape
    return reaches_any_output(Geometry(whole.kind, whole.window, *sizes, indices))


def _resample(
    features: Tensor, indices: Tensor, taps: Tensor, geometry: Geometry
) -> tuple[Tensor, Tensor, Pairs]:
    """Return the vendor's output rows, their sites and its pairs, for distinct input sites."""
    found: list[Tensor] = []

    def call(rows: Tensor, part: Tensor) -> Tensor:
        sizes = in_3d(geometry.out_shape), part.shape[4], geometry.batch_size
        found[:] = sparse_calls().indice_conv(
            rows, indices, part, *sizes, *window_in_3d(geometry), [1, 1, 1], 1, None
        )
        return found[0]

    output = in_tiles(call, features, taps, most_channels(geometry))
    _, sites, *pairs = found
    return output, sites, Pairs(indices, *pairs)


def invert(features: Tensor, taps: Tensor, tables: Tables) -> Tensor:
    """Run the inverse of a strided layer, over that layer's pairs."""
    if tables.pairs is None:  # No single call of the vendor's ran the layer that this one inverts.
        tables.pairs = tables.find_pairs(tables.distinct)[0]
    channels, call = taps.shape[4], partial(_inverse_call, pairs=tables.pairs)
    features, taps = padded_to(8, features), padded_to(8, padded_to(8, taps, 3))
    # The vendor's backward turns its saved weight in place, so each backward gets a fresh alias.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
        output = in_tiles(call, features, taps, most_channels(tables.geometry))
    output = trimmed_to(channels, output)
    return output if tables.repeats is None else output.index_select(0, tables.repeats.places)


def _inverse_call(rows: Tensor, taps: Tensor, pairs: Pairs) -> Tensor:
    sizes = *taps.shape[3:], list(taps.shape[:3])
    output: Tensor = sparse_calls().indice_inverse_conv(rows, taps, *sizes, pairs)
    return output
