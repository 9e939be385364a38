"""Grouping and interpolation. Neither backward refuses a second derivative: it is dropped."""

import torch
from torch_npu._calls.kernel import gradients, observed, on_device, require

from ._checks import check_floats


def _take(features, indices):
    check_floats(features, on_950=True)
    require(indices.dtype == torch.int32 and indices.numel(), "indices must be int32, not empty")
    require(((indices >= 0) & (indices < features.shape[2])).all(), "an index is past the points")
    return torch.stack([each[:, at.long()] for each, at in zip(features, indices, strict=True)])


def _interpolate(features, indices, weight):
    check_floats(weight)
    out = (_take(features, indices) * weight[:, None]).sum(3)
    for each in (features, indices, out):
        require(max(each.shape) < 10000 and each.numel() <= 2**24, f"a tensor is {each.shape}")
    return out


def _backward(function, ctx, grad):
    def run(features, others, grad):
        return gradients(
            lambda leaf: function(leaf, *[t.clone() for t in others]), [features], grad
        )

    features, *others = (each.detach() for each in ctx.saved_tensors)
    with torch.no_grad():
        return on_device(run)(features, others, grad.detach())[0]


@observed("group_points")
class AdsGroupPoints(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, indices):
        require(features.shape[1] <= 1024, f"C is {features.shape[1]}")
        ctx.save_for_backward(features, indices)
        rows = on_device(lambda *args: _take(*args).permute(0, 2, 3, 1))(features, indices)
        return rows.permute(0, 3, 1, 2)  # A view, with the channels last in memory.

    @staticmethod
    def backward(ctx, grad):
        return _backward(_take, ctx, grad), None


@observed("three_interpolate")
class ThreeInterpolateFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, indices, weight):
        ctx.save_for_backward(features, indices, weight)
        return on_device(_interpolate)(features, indices, weight)

    @staticmethod
    def backward(ctx, grad):
        return _backward(_interpolate, ctx, grad), None, None  # The weights silently get none.


group_points = AdsGroupPoints.apply
three_interpolate = ThreeInterpolateFunction.apply
