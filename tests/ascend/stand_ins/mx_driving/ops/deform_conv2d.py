"""Deformable convolution, with and without a mask."""

import itertools

import torch
from torch.autograd.function import once_differentiable
from torch.nn.modules.utils import _pair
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


@on_device
def _backward(tensors, options, grad):
    return gradients(lambda *leaves: _convolve(*leaves, *options), tensors, grad)


def _forward(ctx, x, offset, mask, weight, stride, padding, dilation, groups, deformable_groups):
    check_floats(x, offset, mask, weight)
    require(deformable_groups == 1, f"{deformable_groups} deformable groups")
    require(offset.shape[1] == 2 * mask.shape[1] == 2 * weight[0, 0].numel(), "the offset's shape")
    require(weight.shape[2] == weight.shape[3], "the kernel is not square")
    require(x.shape[1] % 64 == 0, f"Cin is {x.shape[1]}")
    ctx.options = _pair(stride), _pair(padding), _pair(dilation), groups
    ctx.save_for_backward(x, offset, mask, weight)
    return on_device(_convolve)(x, offset, mask, weight, *ctx.options)


@observed("deform_conv2d")
class DeformConv2dFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, offset, weight, *options):
        return _forward(ctx, x, offset, torch.ones_like(offset[:, ::2]), weight, *options)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        to_x, to_offset, _, to_weight = _backward(ctx.saved_tensors, ctx.options, grad)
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
        return *_backward(ctx.saved_tensors, ctx.options, grad), *[None] * 6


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
