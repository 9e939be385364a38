"""Rotated RoIAlign, whose arguments come in another order than mmcv's."""

import math

import torch
from torch_npu._calls.kernel import gradients, observed, on_device, require

from ._checks import check_floats


def _pool(maps, rois, scale, ratio, rows, columns, aligned, clockwise):
    require(rois.isfinite().all(), "an RoI that is not finite reads outside the map")
    pooled = []
    for image, *box, angle in rois.tolist():
        x, y, width, height = (value * scale for value in box)
        if aligned:
            x, y = x - 0.5, y - 0.5
        else:
            width, height = max(width, 1), max(height, 1)
        cos, sin = math.cos(angle), math.sin(-angle if clockwise else angle)
        down, across = (
            _places(height, rows, ratio)[:, None, :, None],
            _places(width, columns, ratio)[:, None],
        )
        ys, xs = down * cos - across * sin + y, down * sin + across * cos + x
        shares = _shares(ys, maps.shape[2]), _shares(xs, maps.shape[3])
        total = torch.einsum("chw,ijabh,ijabw->cij", maps[int(image)], *shares)
        pooled.append(total / max(ys[0, 0].numel(), 1))
    return torch.stack(pooled)


def _places(length, bins, ratio):
    count = ratio or max(math.ceil(length / bins), 0)
    return ((torch.arange(bins * count).view(bins, count) + 0.5) / (bins * count) - 0.5) * length


def _shares(at, size):
    """Each pixel's weight. A place up to a pixel outside moves to the edge."""
    shares = (1 - (at.clamp(0, size - 1)[..., None] - torch.arange(size)).abs()).clamp(min=0)
    return shares * ((at >= -1) & (at <= size))[..., None]


@on_device
def _backward(maps, rois, options, grad):
    return gradients(lambda leaf: _pool(leaf, rois, *options), [maps], grad)[0]


@observed("roi_align_rotated")
class RoIAlignRotatedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx,
        feature_map,
        rois,
        spatial_scale,
        sampling_ratio,
        pooled_height,
        pooled_width,
        aligned=True,
        clockwise=False,
    ):
        check_floats(feature_map, rois)
        require(rois.shape[1] == 6 and sampling_ratio >= 0, "the RoIs' layout, or the ratio")
        ctx.options = spatial_scale, sampling_ratio, pooled_height, pooled_width, aligned, clockwise
        ctx.save_for_backward(feature_map, rois)
        return on_device(_pool)(feature_map, rois, *ctx.options)

    @staticmethod
    def backward(ctx, grad):
        maps, rois = ctx.saved_tensors
        with torch.no_grad():
            return _backward(maps.detach(), rois, ctx.options, grad.detach()), *[None] * 7


roi_align_rotated = RoIAlignRotatedFunction.apply
