"""PAConv's scored offsets. Both kernels write to tensors that the caller brings."""

import math

import torch
from torch_npu._calls.kernel import gradients, on_device, require

from ..ops._checks import check_floats


def _sums(points, centres, scores, indices):
    images = torch.arange(len(points))[:, None, None]
    offsets = points[images, indices] - centres[images, indices[..., :1]]
    return (offsets * scores[..., None]).sum(3).permute(0, 3, 1, 2)


def _check(points, centres, scores, indices, sizes):
    batch, count, groups, kernels, neighbours, channels, aggregate = sizes
    check_floats(points, centres, scores, on_950=True)
    require(points.shape == centres.shape == (batch, count, kernels, channels), "the banks' shape")
    require(scores.shape == (batch, groups, neighbours, kernels), "the scores' shape")
    require(indices.dtype == torch.int64, "the indices are not int64")
    require(((indices >= 0) & (indices < count)).all(), "an index is past the points")
    require(count >= max(groups, neighbours), "there are fewer points than groups or neighbours")
    require(aggregate == 0, "only the sum is supported")


@on_device
def assign_score_withk(points, centres, scores, indices, output, *sizes):
    _check(points, centres, scores, indices, sizes)
    output.copy_(_sums(points, centres, scores, indices))


@on_device
def assign_score_withk_grad(grad, points, centres, scores, indices, *rest):
    totals, sizes, (kernels, channels) = rest[:3], rest[3:], points.shape[2:]
    _check(points, centres, scores, indices, sizes)
    require(kernels * channels <= 5000, "a point has over 5000 values")
    floats = kernels * (5 * math.ceil(channels / 8) * 8 + 2 * channels + 2) + 2 * indices.shape[2]
    require(4 * floats <= 192 * 1024, "a point overruns the buffer")
    found = gradients(
        lambda *leaves: _sums(*leaves, indices.clone()), (points, centres, scores), grad
    )
    for total, each in zip(totals, found, strict=True):
        total.add_(each)
