"""Sparse layers as dense float64 torch computes them, and random cases to compare on."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import settings
from hypothesis import strategies as st

every_ndim = pytest.mark.parametrize("ndim", [1, 2, 3, 4])
quick = settings(max_examples=12)


def pad(x, padding):
    return F.pad(x, [side for amount in reversed(padding) for side in (amount, amount)])


def convolve(x, weight, stride, dilation):
    """Torch's convolution, with a fourth axis made of 3-D ones."""
    if len(stride) < 4:
        return getattr(F, f"conv{len(stride)}d")(x, weight, stride=stride, dilation=dilation)
    starts = range(0, x.shape[2] - dilation[0] * (weight.shape[2] - 1), stride[0])
    slabs = [
        sum(
            convolve(x[:, :, start + tap * dilation[0]], part, stride[1:], dilation[1:])
            for tap, part in enumerate(weight.unbind(2))
        )
        for start in starts
    ]
    return torch.stack(slabs, 2)


def densify(x, features=None):
    features = x.features if features is None else features
    dense = features.new_zeros(x.batch_size, *x.spatial_shape, features.shape[1])
    return dense.index_put(tuple(x.indices.long().T), features).movedim(-1, 1)


def occupancy(x):
    return densify(x, x.features.new_ones(len(x.features), 1))


def ones(kernel):
    return torch.ones(1, 1, *kernel, dtype=torch.float64)


def check(output, expected, sites, layer, x):
    """Compare the shape, the sites, the values there, and every gradient."""
    assert output.spatial_shape == list(expected.shape[2:])
    assert output.indices.dtype == torch.int32
    if getattr(layer, "conv1x1", False):
        sites = x.indices
    assert output.indices.tolist() == sites.tolist()
    rows = expected.movedim(1, -1)[tuple(sites.long().T)]
    if getattr(layer, "bias", None) is not None:
        rows = rows + layer.bias
    leaves, grad = [x.features, *layer.parameters()], torch.randn_like(rows)
    torch.testing.assert_close(
        (output.features, *torch.autograd.grad(output.features, leaves, grad)),
        (rows, *torch.autograd.grad(rows, leaves, grad)),
        rtol=1e-11,
        atol=1e-11,
    )


def draw_case(data, cloud, ndim, sizes=(1, 2, 3)):
    """A tensor, and a window that fits it both forward and transposed."""
    torch.manual_seed(data.draw(st.integers(0, 2**16)))

    def per_axis(*values):
        return [data.draw(st.sampled_from(values)) for _ in range(ndim)]

    kernel, stride = per_axis(*sizes[::-1]), per_axis(2, 1, 3)
    dilation, spare = per_axis(1, 2), per_axis(2, 0, 1, 3)
    padding = [data.draw(st.integers(0, size - 1)) for size in kernel]
    shape = [d * (k - 1) + 1 + n for k, d, n in zip(kernel, dilation, spare, strict=True)]
    share = data.draw(st.sampled_from([0.3, 0.05, 1, 0]))
    rows = math.ceil(2 * math.prod(shape) * share)
    x = cloud(rows, shape, data.draw(st.sampled_from([2, 1, 5])), dtype=torch.float64)
    return x, (kernel, stride, padding, dilation)


def reached_sites(x, kernel, stride, padding, dilation):
    return convolve(pad(occupancy(x), padding), ones(kernel), stride, dilation)[:, 0].nonzero()
