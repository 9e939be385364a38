"""Rotated RoIAlign, whose arguments come in another order than mmcv's."""

import math

import torch
from torch_npu._calls.kernel import gradients, observed, on_device, require

from ._checks import check_floats

_CORES, _ROIS_IN_A_LOOP = 40, 1024


def _pool(maps, rois, scale, ratio, rows, columns, aligned, clockwise):
    require(rois.isfinite().all(), "an RoI that is not finite reads outside the map")
    centres, sides = rois[:, 1:3] * scale - 0.5 * aligned, rois[:, 3:5] * scale
    sides, bins = sides if aligned else sides.clamp(min=1), torch.tensor([columns, rows])
    counts = torch.full_like(sides, ratio) if ratio else (sides / bins).ceil().clamp(min=0)
    angles = -rois[:, 5] if clockwise else rois[:, 5]
    pooled = maps.new_zeros(len(rois), rows, columns, maps.shape[1])
    for count in counts.unique(dim=0):
        alike = (counts == count).all(1)
        across = _places(sides[alike, 0], columns, int(count[0]))[:, None, :, None]
        down = _places(sides[alike, 1], rows, int(count[1]))[:, :, None, :, None]
        each = rois[:, 0].long(), *centres.T, angles.cos(), angles.sin()
        images, x, y, cos, sin = (values[alike].view(-1, 1, 1, 1, 1) for values in each)
        samples = _sample(
            maps, images, down * cos - across * sin + y, down * sin + across * cos + x
        )
        pooled[alike] = samples.sum((3, 4)) / count.prod().clamp(min=1)
    return pooled.permute(0, 3, 1, 2)


def _places(lengths, bins, count):
    steps = torch.arange(bins)[:, None] + (torch.arange(count) + 0.5) / count
    return lengths[:, None, None] / bins * steps - lengths[:, None, None] / 2


def _sample(maps, images, ys, xs):
    return sum(
        maps[images, :, row, column] * (row_share * column_share)[..., None]
        for row, row_share in _neighbours(ys, maps.shape[2])
        for column, column_share in _neighbours(xs, maps.shape[3])
    )


def _neighbours(at, size):
    """Two pixels and their weights. A place up to a pixel outside moves to the edge."""
    near, at = (at >= -1) & (at <= size), at.clamp(0, size - 1)
    low = at.long()
    return (low, (low + 1 - at) * near), ((low + 1).clamp(max=size - 1), (at - low) * near)


@on_device
def _forward(maps, rois, *options):
    """A core rounds its number of loops down, and leaves zeros for the rest of its RoIs."""
    channels, width = math.ceil(maps.shape[1] / 8) * 8, maps.shape[3]
    share = math.ceil(len(rois) / _CORES / 8) * 8
    floats = 40 * min(share, _ROIS_IN_A_LOOP) + 19 * channels
    require(4 * floats <= 192 * 1024, "the RoIs and channels overrun the buffer")
    require(channels == maps.shape[1], "the last block of channels is written past the end")
    require((width - 1) * channels // 8 < 2**16, "the stride of a row passes 16 bits")
    done = share if share <= _ROIS_IN_A_LOOP else share // _ROIS_IN_A_LOOP * _ROIS_IN_A_LOOP
    dropped = torch.arange(len(rois)) % share >= done
    return _pool(maps, rois, *options).masked_fill(dropped[:, None, None, None], 0)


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
        check_floats(feature_map, rois, on_950=True)
        require(rois.shape[1] == 6 and sampling_ratio >= 0, "the RoIs' layout, or the ratio")
        ctx.options = spatial_scale, sampling_ratio, pooled_height, pooled_width, aligned, clockwise
        ctx.save_for_backward(feature_map, rois)
        return _forward(feature_map, rois, *ctx.options)

    @staticmethod
    def backward(ctx, grad):
        maps, rois = ctx.saved_tensors
        with torch.no_grad():
            return _backward(maps.detach(), rois, ctx.options, grad.detach()), *[None] * 7


roi_align_rotated = RoIAlignRotatedFunction.apply
