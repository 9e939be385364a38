"""Sparse convolution of every kind."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph
from compat._ops._checks.tensors import check_same_device
from compat._ops.sparse._graph_layer import traced_layer
from compat._ops.sparse._slabs import convolution_slab
from compat._ops.sparse.geometry import (
    expose_bad_sites,
    make_window,
    sample_indices,
    strided_geometry,
    submanifold_geometry,
    transposed_geometry,
)
from compat._ops.sparse.sites import check_features
from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry, Window
from compat.dispatch import Draw, Form, Op, Work, autocast_inputs, product


def _sample(
    build: Callable[..., Geometry],
    rows: int,
    shape: tuple[int, ...],
    window: Window,
    channels: tuple[int, int],
    *,
    bias: bool = True,
    inverse: bool = False,
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        geometry = build(sample_indices(draw, rows, shape), shape, 2, window)
        in_channels, out_channels = channels
        features = draw.normal(in_channels, len(geometry.out_indices) if inverse else rows).t()
        weight = draw.normal(out_channels, *window.size, in_channels)
        return features, weight, draw.normal(out_channels) if bias else None, geometry, inverse

    return make


_HALVE = make_window(3, 3, 2, 1)
# No common layer has these channels. spconv tunes once for each pair of counts, so a real layer
# would get the tiles that suit a tiny sample.
_SAMPLES = {
    "submanifold": _sample(submanifold_geometry, 700, (7, 13, 11), make_window(3, 3), (24, 40)),
    "submanifold_dilated": _sample(
        submanifold_geometry, 90, (13, 9), make_window(2, (5, 3), dilation=(1, 2)), (5, 7)
    ),
    "submanifold_large": _sample(submanifold_geometry, 40, (9, 8), make_window(2, 7), (3, 2)),
    "pointwise": _sample(submanifold_geometry, 33, (4, 5, 6), make_window(3, 1), (3, 19)),
    "wide": _sample(submanifold_geometry, 60, (40,), make_window(1, 3), (131, 83), bias=False),
    "strided": _sample(strided_geometry, 300, (9, 14, 11), _HALVE, (6, 48), bias=False),
    "strided_uneven": _sample(
        strided_geometry, 90, (9, 5, 8), make_window(3, (3, 1, 2), (2, 1, 2)), (5, 9)
    ),
    "strided_four_axes": _sample(strided_geometry, 70, (4, 5, 3, 6), make_window(4, 2, 2), (3, 1)),
    "transposed": _sample(transposed_geometry, 40, (5, 6, 7), _HALVE, (17, 9)),
    "inverse": _sample(strided_geometry, 150, (9, 8, 7), _HALVE, (40, 24), inverse=True),
    "empty": _sample(strided_geometry, 0, (5, 5, 5), _HALVE, (4, 8)),
}
_conv = Op[Tensor]("sparse_conv", Form("features[rows In]", choose_part=convolution_slab))
load_libraries_for_sparse_conv = _conv.load_early_libraries


def _variant(geometry: Geometry, inverse: bool) -> str:
    return "inverse" if inverse else geometry.kind


def _work(features: Tensor, weight: Tensor, geometry: Geometry) -> Work:
    # The pairs are listed on a copy, so that their tables are not kept.
    pairs = geometry.tables("pair count", lambda own: len(pairs_of(own.to("cpu")).in_rows))
    return product(pairs * weight.shape[0] * weight.shape[-1], [features], [weight])


@_conv.define(_SAMPLES, variant=_variant, work=_work)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool = False
) -> Tensor:
    """Add `weight[:, tap] @ features[i]` to output row `o` for each pair, and the bias once.

    Args:
        features: `[rows, in]`, with a row for each of the geometry's input sites.
        weight: `[out, *kernel, in]`, in the features' dtype unless autocast is on.
        bias: `[out]` in the same dtype, or `None`.
        geometry: Says which tap joins which input row `i` to which output row `o`.
        inverse: Whether the geometry's outputs feed its inputs instead, through the same taps.

    Returns:
        `[out rows, out]` with a row for each output site, in the features' dtype or autocast's.
    """
    check_features(features, geometry.out_indices if inverse else geometry.in_indices)
    check_same_device(features=features, weight=weight, bias=bias)
    features, weight, bias = autocast_inputs(features.device.type, (features, weight, bias))
    if tuple(weight.shape[1:-1]) != geometry.window.size:
        raise ValueError(
            f"weight must have shape [out, *{list(geometry.window.size)}, in], "
            f"not {list(weight.shape)}"
        )
    if features.shape[1] != weight.shape[-1]:
        raise BadValueError(
            f"features has {features.shape[1]} channels, but the layer takes {weight.shape[-1]}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have shape [{weight.shape[0]}], not {list(bias.shape)}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.dtype != features.dtype:
            raise TypeError(
                f"features has dtype {features.dtype}, but {name} has {parameter.dtype}; "
                "cast one of them, or use torch.autocast"
            )
    if builds_a_graph():
        return traced_layer("inverse" if inverse else "conv", geometry, features, weight, bias)
    return expose_bad_sites(_conv.dispatch(features, weight, bias, geometry, inverse), geometry)
