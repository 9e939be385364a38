"""Every kind of layer, in one to four dimensions, against dense float64 torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import compat.spconv.pytorch as spconv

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


def densify(x, features=None):
    features = x.features if features is None else features
    dense = features.new_zeros(x.batch_size, *x.spatial_shape, features.shape[1])
    return dense.index_put(tuple(x.indices.long().T), features).movedim(-1, 1)


def occupancy(x):
    return densify(x, x.features.new_ones(len(x.features), 1))


def ones(kernel):
    return torch.ones(1, 1, *kernel, dtype=torch.float64)


def dense_weight(layer):
    if math.prod(layer.kernel_size) == 1 and (layer.subm or math.prod(layer.stride) == 1):
        matrix = layer.weight.reshape(layer.in_channels, layer.out_channels).T
        return matrix.reshape(*matrix.shape, *layer.kernel_size)
    return layer.weight.movedim(-1, 1)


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


def conv_layer(kind, x, *args, **kwargs):
    layer = getattr(spconv, f"{kind}{len(x.spatial_shape)}d")
    return layer(x.features.shape[1], 3, *args, **kwargs).double()


def reached_sites(x, kernel, stride, padding, dilation):
    return convolve(pad(occupancy(x), padding), ones(kernel), stride, dilation)[:, 0].nonzero()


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


@every_ndim
@quick
@given(data=st.data())
def test_global_pools(cloud, ndim, data):
    x, _ = draw_case(data, cloud, ndim)
    x.batch_size = 3
    samples = [x.features[x.indices[:, 0] == sample] for sample in range(3)]
    for pool, reduce in (
        (spconv.SparseGlobalAvgPool(), torch.mean),
        (spconv.SparseGlobalMaxPool(), torch.amax),
    ):
        expected = torch.stack([reduce(rows, 0) if len(rows) else rows.sum(0) for rows in samples])
        output, grad = pool(x), torch.randn_like(expected)
        torch.testing.assert_close(output, expected)
        torch.testing.assert_close(
            torch.autograd.grad(output, x.features, grad),
            torch.autograd.grad(expected, x.features, grad, retain_graph=True),
        )


@every_ndim
@quick
@given(data=st.data())
def test_union_add(cloud, ndim, data):
    x, _ = draw_case(data, cloud, ndim)
    y = cloud(5, x.spatial_shape, x.features.shape[1], dtype=torch.float64)
    sites = (occupancy(x) + occupancy(y))[:, 0].nonzero()
    layer = spconv.tables.AddTableMisaligned()
    check(layer([x, y, x]), 2 * densify(x) + densify(y), sites, layer, x)
