"""Sparse convolution, with a gather, a matmul and a scatter for each tap."""

from torch import Tensor

from compat._base import tf32
from compat._base.precision import widen
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.backends.reference import backend


@backend.kernel("sparse_conv", uses_tf32=tf32.in_matmuls)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    """Convolve the features over a geometry's pairs, as `compat._ops.sparse.conv` states.

    Here the three tensors have one dtype, since autocast has been applied.
    """
    pairs = pairs_of(geometry)
    sources, targets = pairs.in_rows.split(pairs.tap_counts), pairs.out_rows.split(pairs.tap_counts)
    if inverse:
        sources, targets = targets, sources
    wide = widen(features)
    rows = len(geometry.in_indices if inverse else geometry.out_indices)
    output = wide.new_zeros(rows, len(weight))
    taps = widen(weight).flatten(1, -2).unbind(1)
    for tap, source, target in zip(taps, sources, targets, strict=True):
        output.index_add_(0, target, wide.index_select(0, source) @ tap.t())
    if bias is not None:
        output = output + widen(bias)
    return output.to(features.dtype)
