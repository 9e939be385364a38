"""Deformable convolution, with and without a mask: a general kernel, and a quick one."""

import itertools
import math

import torch
from torch.autograd.function import once_differentiable
from torch.nn.modules.utils import _pair
from torch_npu import simulator
from torch_npu._calls.kernel import gradients, observed, on_device, require

from ._checks import check_floats


def _convolve(x, offset, mask, weight, stride, padding, dilation, groups):
    """Each of a tap's four pixels counts if it is on the map, so a tap at -1 has a slope."""
    (height, width), columns = x.shape[2:], []
    image = torch.arange(len(x))[:, None, None]
    for tap, (i, j) in enumerate(itertools.product(*map(range, weight.shape[2:]))):
        ys = torch.arange(offset.shape[2])[:, None] * stride[0] - padding[0] + i * dilation[0]
        xs = torch.arange(offset.shape[3]) * stride[1] - padding[1] + j * dilation[1]
        ys, xs = ys + offset[:, 2 * tap], xs + offset[:, 2 * tap + 1]
        top, left, value = ys.detach().floor(), xs.detach().floor(), 0
        for row, row_share in ((top, top + 1 - ys), (top + 1, ys - top)):
            for column, column_share in ((left, left + 1 - xs), (left + 1, xs - left)):
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                pixel = x[image, :, row.where(inside, 0).long(), column.where(inside, 0).long()]
                share = row_share * column_share * mask[:, tap]
                value = value + pixel.where(inside[..., None], 0) * share[..., None]
        columns.append(value)
    columns = torch.stack(columns, 4).unflatten(3, (groups, -1))
    filters = weight.flatten(2).unflatten(0, (groups, -1))
    return torch.einsum("nhwgck,gock->ngohw", columns, filters).flatten(1, 2)


def _quick(x, offset, mask, weight, *options):
    """It never reads the options, and takes the map's memory to have the output's size."""
    rows, size = x.permute(0, 2, 3, 1).flatten(0, 2), (len(x), *offset.shape[2:])
    require(math.prod(size) <= len(rows), "the kernel reads past the map")
    x = rows[: math.prod(size)].unflatten(0, size).permute(0, 3, 1, 2)
    return _convolve(x, offset, mask, weight, (1, 1), (1, 1), (1, 1), 1)


def _check_buffer(x, offset, weight, masked, per_channel):
    """The general kernel holds a row of the output's taps, and some rows of channels."""
    samples = math.ceil(offset.shape[3] * weight[0, 0].numel() / 64) * 64
    floats = (12 + masked) * samples + per_channel * x.shape[1]
    require(4 * floats <= 192 * 1024, "a row of the output overruns the buffer")


def _check_general(x, offset, weight, masked):
    taps, channels = weight[0, 0].numel(), x.shape[1]
    _check_buffer(x, offset, weight, masked, 2 * taps + 8)
    require(weight.shape[1] % 8 == 0, f"a group has {weight.shape[1]} channels")
    require(taps * channels // 64 < 2**8, "a count of repeats passes 8 bits")
    require((x.shape[3] - 1) * channels // 8 < 2**16, "the stride of a row passes 16 bits")


@on_device
def _backward(tensors, kernel, masked, options, grad):
    def run(*tensors):
        return gradients(lambda *leaves: kernel(*leaves, *options), tensors, grad)

    x, offset, mask, weight = tensors
    to_x, to_offset, to_mask, to_weight = run(*tensors)
    if kernel is _convolve:
        _check_buffer(x, offset, weight, masked, weight[0, 0].numel() + 16)
        if x.shape[1] > 512:  # The later channels' partial sums are overwritten.
            _, to_offset, to_mask, _ = run(
                x.index_fill(1, torch.arange(512, x.shape[1]), 0), *tensors[1:]
            )
    elif not simulator.is_950():  # It finds the mask's gradient by dividing.
        to_mask = to_mask * mask / mask
    return to_x, to_offset, to_mask, to_weight


def _forward(ctx, x, offset, mask, weight, stride, padding, dilation, groups, deformable_groups):
    masked = mask is not None
    mask = mask if masked else torch.ones_like(offset[:, ::2])
    check_floats(x, offset, mask, weight, on_950=True)
    require(deformable_groups == 1, f"{deformable_groups} deformable groups")
    require(offset.shape[1] == 2 * mask.shape[1] == 2 * weight[0, 0].numel(), "the offset's shape")
    require(x.shape[1] % 64 == 0, f"Cin is {x.shape[1]}")
    kernel = _quick if masked and groups == 1 and x.shape[1] in (256, 512) else _convolve
    if kernel is _convolve:
        _check_general(x, offset, weight, masked)
    options = _pair(stride), _pair(padding), _pair(dilation), groups
    ctx.call = kernel, masked, options
    ctx.save_for_backward(x, offset, mask, weight)
    return on_device(kernel)(x, offset, mask, weight, *options)


@observed("deform_conv2d")
class DeformConv2dFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, offset, weight, *options):
        return _forward(ctx, x, offset, None, weight, *options)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        to_x, to_offset, _, to_weight = _backward(ctx.saved_tensors, *ctx.call, grad)
        return to_x, to_offset, to_weight, *[None] * 5


@observed("modulated_deform_conv2d")
class ModulatedDeformConv2dFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, offset, mask, weight, bias, *options):  # `bias` is never read.
        require(weight.shape[2:] == (3, 3), f"the kernel is {weight.shape[2:]}")
        require(len(weight) % 64 == 0, f"Cout is {len(weight)}")
        return _forward(ctx, x, offset, mask, weight, *options)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return *_backward(ctx.saved_tensors, *ctx.call, grad), *[None] * 6


def deform_conv2d(
    x, offset, weight, stride=1, padding=0, dilation=1, groups=1, deformable_groups=1
):
    options = stride, padding, dilation, groups, deformable_groups
    return DeformConv2dFunction.apply(x, offset, weight, *options)


def modulated_deform_conv2d(
    x,
    offset,
    mask,
    weight,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    deformable_groups=1,
):
    options = stride, padding, dilation, groups, deformable_groups
    return ModulatedDeformConv2dFunction.apply(x, offset, mask, weight, bias, *options)
