"""Pooling, in one to four dimensions, against dense float64 torch."""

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


@pytest.mark.verifies("sparse_max_pool")
@every_ndim
@quick
@given(data=st.data())
def test_max_pool(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim)
    kernel, stride, padding, dilation = window
    expected = pad(densify(x), padding).relu()
    for axis in range(ndim):
        lines = expected.movedim(2 + axis, -1)
        pooled = F.max_pool1d(lines.flatten(0, -2), kernel[axis], stride[axis], 0, dilation[axis])
        expected = pooled.unflatten(0, lines.shape[:-1]).movedim(-1, 2 + axis)
    layer = getattr(spconv, f"SparseMaxPool{ndim}d")(*window)
    check(layer(x), expected, reached_sites(x, *window), layer, x)


@pytest.mark.verifies("sparse_avg_pool")
@every_ndim
@quick
@given(data=st.data())
def test_avg_pool(backend, cloud, ndim, data):
    x, window = draw_case(data, cloud, ndim)
    kernel, stride, padding, dilation = window

    def window_sums(dense):
        channels = pad(dense, padding).split(1, 1)
        return torch.cat([convolve(one, ones(kernel), stride, dilation) for one in channels], 1)

    expected = window_sums(densify(x)) / window_sums(occupancy(x)).clamp(min=1)
    if ndim < 4:
        layer = getattr(spconv, f"SparseAvgPool{ndim}d")(*window)
    else:
        layer = spconv.pool.SparseAvgPool(4, *window)
    check(layer(x), expected, reached_sites(x, *window), layer, x)
