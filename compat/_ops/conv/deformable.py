"""Deformable convolution, with or without a mask."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._ops._checks.settings import IntOrPair, int_pair, whole_number
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_maps,
    check_same_device,
    check_shape,
)
from compat.dispatch import Draw, Form, Op, Work, autocast_dtype, product


def _sample(batch: int, masked: bool, unusual: bool = False) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        if unusual:
            x, weight = draw.normal(batch, 5, 6, 6).permute(0, 3, 1, 2), draw.normal(4, 3, 2, 3)
            options: tuple[Any, ...] = (2, 1), (0, 2), (1, 2), 2, 3
            shape = (batch, 18, 2, 6)
        else:
            x, weight = draw.normal(batch, 4, 5, 6), draw.normal(3, 4, 3, 3)
            options, shape = (1, 1, 1, 1, 1), (batch, 9, 5, 6)
        # Odd sixteenths keep every sample off the pixels, where the gradient jumps.
        offset = (draw.raw_normal(batch, 2 * shape[1], *shape[2:]) * 8).floor() / 8 + 1 / 16
        mask, bias = (draw.normal(*shape), draw.normal(len(weight))) if masked else (None, None)
        return x, draw.floats(offset), mask, weight, bias, *options

    return make


_SAMPLES = {
    "plain": _sample(2, masked=False),
    "masked": _sample(1, masked=True),
    "empty": _sample(0, masked=True),
    "grouped": _sample(2, masked=True, unusual=True),
}
_deform_conv = Op[Tensor](
    "deform_conv",
    Form(
        "x[batch In height width] offset[batch Offsets tall wide] mask[batch Masks tall wide] "
        "weight[Out Group Down Across] -> [batch Out tall wide]",
        cut="batch",
        products="batch tall wide Out Group Down Across",
        positions="offset",
        origin=256,
    ),
)


def _work(x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, result: Tensor) -> Work:
    return product(result.numel() * weight.shape[1:].numel(), [x, offset, mask], [weight])


@_deform_conv.define(
    _SAMPLES, variant=lambda mask: "plain" if mask is None else "masked", work=_work
)
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: IntOrPair,
    padding: IntOrPair,
    dilation: IntOrPair,
    groups: int,
    deform_groups: int,
) -> Tensor:
    """Convolve `x` with taps that `offset` moves and `mask` scales.

    Taps are sampled bilinearly. Zeros surround the map, and a tap that is not finite adds 0. On a
    GPU a kernel may round the samples and the weight to the result's dtype, as a convolution would.
    Offsets are never rounded, though mmcv's kernel adds float16 ones to their pixels in float16.

    Args:
        x: `[batch, in, height, width]`.
        offset: In pixels, as `[batch, 2 * taps, out height, out width]`. Its channels run (deform
            group, kernel row, kernel column, y then x).
        mask: `[batch, taps, out height, out width]` with channels in the same order, or `None`.
        weight: `[out, in / groups, kernel height, kernel width]`.
        bias: `[out]` or `None`.
        stride: As in `torch.conv2d`.
        padding: As in `torch.conv2d`.
        dilation: As in `torch.conv2d`.
        groups: As in `torch.conv2d`.
        deform_groups: How many runs of input channels have offsets and a mask of their own.

    Returns:
        `[batch, out, out height, out width]`, in `x`'s dtype or autocast's.
    """
    check_maps("input", x)
    stride, dilation = int_pair("stride", stride), int_pair("dilation", dilation)
    padding = int_pair("padding", padding, 0)
    groups, deform_groups = (
        checked_groups(name, number, x.shape[1], "input")
        for name, number in (("groups", groups), ("deform_groups", deform_groups))
    )
    check_floats("weight", weight, "outputs", x.shape[1] // groups, "height", "width")
    checked_groups("groups", groups, weight.shape[0], "output")
    kernel = int_pair("weight's kernel size", weight.shape[2:])
    size = [
        (x.shape[2 + i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1
        for i in (0, 1)
    ]
    if min(size) < 1:
        raise ValueError(f"input {list(x.shape)} is too small: the output's size would be {size}")
    taps = deform_groups * kernel[0] * kernel[1]
    check_floating("offset", offset)
    if mask is not None:
        check_floating("mask", mask)
        if offset.shape[2:] == mask.shape[2:]:
            offset, mask = (
                _leading_values(offset, 2 * taps, size),
                _leading_values(mask, taps, size),
            )
        check_shape("mask", mask, x.shape[0], taps, *size)
    check_shape("offset", offset, x.shape[0], 2 * taps, *size)
    if bias is not None:
        check_floats("bias", bias, weight.shape[0])
    check_same_device(input=x, offset=offset, mask=mask, weight=weight, bias=bias)
    dtype = autocast_dtype(x.device.type, x.dtype)
    return _deform_conv.dispatch(
        x, offset, mask, weight, bias, stride, padding, dilation, groups, deform_groups, dtype
    )


def checked_groups(name: str, groups: int, channels: int, kind: str) -> int:
    """Return `groups`, once it is known to divide the "input" or "output" `channels`."""
    groups = whole_number(name, groups, 1)
    if channels % groups:
        raise BadValueError(f"{name} must divide the {channels} {kind} channels, but is {groups}")
    return groups


def _leading_values(maps: Tensor, channels: int, size: list[int]) -> Tensor:
    """Return each image's first values as maps of `size`, if the maps are larger than that.

    mmdet's DyHead passes the offsets and mask of a finer level, and was trained on this reading.
    """
    if maps.dim() != 4 or maps.shape[1] != channels or list(maps.shape[2:]) == size:
        return maps
    if maps.shape[2] < size[0] or maps.shape[3] < size[1]:
        return maps
    return maps.flatten(1)[:, : channels * size[0] * size[1]].view(maps.shape[0], channels, *size)


def offset_and_mask(predicted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first two thirds of a prediction's channels, and the sigmoid of the rest."""
    taps = predicted.shape[1] // 3
    return predicted[:, : 2 * taps], predicted[:, 2 * taps :].sigmoid()
