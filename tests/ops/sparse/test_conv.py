"""Every kind of convolution, in one to four dimensions, against dense float64 torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import compat.spconv.pytorch as spconv

from .dense import (
    check,
    convolve,
    densify,
    draw_case,
    every_ndim,
    occupancy,
    ones,
    pad,
    quick,
    reached_sites,
)


def spread(x, weight, stride, dilation):
    """Torch's transposed convolution, likewise."""
    if len(stride) < 4:
        transpose = getattr(F, f"conv_transpose{len(stride)}d")
        return transpose(x, weight.transpose(0, 1), stride=stride, dilation=dilation)
    slabs = {}
    for position, slab in enumerate(x.unbind(2)):
        for tap, part in enumerate(weight.unbind(2)):
            place = position * stride[0] + tap * dilation[0]
            slabs[place] = slabs.get(place, 0) + spread(slab, part, stride[1:], dilation[1:])
    nothing = torch.zeros_like(slabs[0])
    return torch.stack([slabs.get(place, nothing) for place in range(max(slabs) + 1)], 2)


def crop(x, starts, sizes):
    x = F.pad(x, [side for size in reversed(sizes) for side in (0, size)])
    return x[(..., *[slice(at, at + size) for at, size in zip(starts, sizes, strict=True)])]


def dense_weight(layer):
    if math.prod(layer.kernel_size) == 1 and (layer.subm or math.prod(layer.stride) == 1):
        matrix = layer.weight.reshape(layer.in_channels, layer.out_channels).T
        return matrix.reshape(*matrix.shape, *layer.kernel_size)
    return layer.weight.movedim(-1, 1)


def conv_layer(kind, x, *args, **kwargs):
    layer = getattr(spconv, f"{kind}{len(x.spatial_shape)}d")
    return layer(x.features.shape[1], 3, *args, **kwargs).double()


@pytest.mark.verifies("sparse_conv")
@every_ndim
@quick
@given(data=st.data())
def test_submanifold(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim, (1, 5, 3) if ndim < 3 else (1, 3))
    kernel, _, _, dilation = window
    layer = conv_layer("SubMConv", x, *window)
    centred = pad(densify(x), [k // 2 * d for k, d in zip(kernel, dilation, strict=True)])
    expected = convolve(centred, dense_weight(layer), [1] * ndim, dilation)
    check(layer(x), expected, x.indices, layer, x)


@every_ndim
@quick
@given(data=st.data())
def test_strided(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim)
    _, stride, padding, dilation = window
    layer = conv_layer("SparseConv", x, *window, bias=data.draw(st.booleans()))
    expected = convolve(pad(densify(x), padding), dense_weight(layer), stride, dilation)
    check(layer(x), expected, reached_sites(x, *window), layer, x)


@every_ndim
@quick
@given(data=st.data())
def test_transposed(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim)
    kernel, stride, padding, dilation = window
    layer = conv_layer("SparseConvTranspose", x, *window)
    axes = zip(x.spatial_shape, kernel, stride, padding, strict=True)
    shape = [(n - 1) * s - 2 * p + k for n, k, s, p in axes]
    expected = crop(spread(densify(x), dense_weight(layer), stride, dilation), padding, shape)
    reached = crop(spread(occupancy(x), ones(kernel), stride, dilation), padding, shape)
    check(layer(x), expected, reached[:, 0].nonzero(), layer, x)


@every_ndim
@quick
@given(data=st.data())
def test_inverse(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim, (2, 3))
    kernel, stride, padding, dilation = window
    kind = data.draw(st.sampled_from(["SparseConv", "SparseMaxPool", "SparseConvTranspose"]))
    if kind == "SparseMaxPool":
        middle = getattr(spconv, f"{kind}{ndim}d")(*window, indice_key="key")(x)
    else:
        middle = conv_layer(kind, x, *window, indice_key="key")(x)
    middle = middle.replace_feature(torch.randn_like(middle.features).requires_grad_())
    layer = conv_layer("SparseInverseConv", middle, kernel, "key")
    if kind == "SparseConvTranspose":
        room = [n + 6 for n in middle.spatial_shape]
        padded = crop(pad(densify(middle), padding), [0] * ndim, room)
        expected, starts = convolve(padded, dense_weight(layer), stride, dilation), [0] * ndim
    else:
        expected, starts = spread(densify(middle), dense_weight(layer), stride, dilation), padding
    check(layer(middle), crop(expected, starts, x.spatial_shape), x.indices, layer, middle)
