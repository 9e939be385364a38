"""RoIAlign. It has no autograd, and its backward takes the width before the height."""

import math

import torch

from .. import simulator
from .define import define
from .kernel import gradients, require


def _shares(low, high, bins, ratio, size, mode):
    """Each bin's weight of each pixel along one axis."""
    length = high - low if mode == 2 else max(high - low, 1)
    require(0 <= length < 1e5, "an RoI is reversed, huge or not finite")
    count = ratio or math.ceil(length / bins)
    places = (torch.arange(bins * count).view(bins, count, 1) + 0.5) / (bins * count) * length
    places = places + low - 0.5 * (mode == 2)
    shares = (1 - (places.clamp(0, size - 1) - torch.arange(size)).abs()).clamp(min=0)
    return (shares * ((places >= -1) & (places <= size))).sum(1) / max(count, 1)


@define(
    "(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, "
    "int sample_num, int roi_end_mode) -> Tensor"
)
def npu_roi_align(input, rois, scale, rows, columns, ratio, mode):
    require(not simulator.is_950(), "the manual lists no 950")
    require(input.dtype == rois.dtype == torch.float32, "an input is not float32")
    require(mode in (0, 2) and ratio >= 0, "the mode or the ratio")
    pooled = []
    for image, (left, top, right, bottom) in zip(
        rois[:, 0].long(), (rois[:, 1:] * scale).tolist(), strict=True
    ):
        down = _shares(top, bottom, rows, ratio, input.shape[2], mode)
        across = _shares(left, right, columns, ratio, input.shape[3], mode)
        pooled.append(down.float() @ input[image] @ across.T.float())
    return torch.stack(pooled)


@define(
    "(Tensor input, Tensor rois, int[] xdiff_shape, int pooled_width, int pooled_height, "
    "float spatial_scale, int sample_num, int? roi_end_mode=None) -> Tensor"
)
def npu_roi_alignbk(grad, rois, shape, columns, rows, scale, ratio, mode=None):
    options = scale, rows, columns, ratio, mode
    return gradients(lambda x: npu_roi_align(x, rois, *options), [grad.new_zeros(shape)], grad)[0]
