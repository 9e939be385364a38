"""A convolution whose result is 0 outside a mask."""

from typing import Any

from torch import Tensor

from compat._base.custom_ops import holds_values
from compat._ops._checks.settings import IntOrPair, int_pair, whole_number
from compat._ops._checks.tensors import check_floats, check_same_device, check_shape
from compat.dispatch import Draw, Form, Op, Work, autocast_dtype, product


def _plain(draw: Draw) -> tuple[Any, ...]:
    x, weight, bias = draw.normal(1, 3, 4, 5), draw.normal(2, 3, 3, 3), draw.normal(2)
    return x, draw.integers(2, 1, 4, 5), weight, bias, 1, 1, 1, 1


def _strided(draw: Draw) -> tuple[Any, ...]:
    x, weight = draw.normal(2, 4, 5, 6).mT, draw.normal(2, 2, 3, 1)
    return x, draw.integers(2, 2, 3, 3), weight, None, (2, 0), 2, 2, 2


_masked_conv = Op[Tensor]("masked_conv", Form("x[batch In height width] mask[images tall wide]"))


def _work(x: Tensor, mask: Tensor, weight: Tensor) -> Work:
    pixels = int(mask.sum()) if holds_values(mask) else mask.numel()
    return product(pixels * weight.numel(), [x], [weight])


@_masked_conv.define({"plain": _plain, "strided": _strided}, work=_work)
def masked_conv(
    x: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: IntOrPair,
    stride: IntOrPair,
    dilation: IntOrPair,
    groups: int,
) -> Tensor:
    """Return `torch.conv2d` of `x` where `mask` is positive, and 0 elsewhere.

    `x` is `[batch, in, height, width]`, `weight` is
    `[out, in / groups, kernel height, kernel width]`, and `bias` is `[out]` or `None`. `mask` is
    `[batch, out height, out width]`. The result is `[batch, out, out height, out width]`, in `x`'s
    dtype or autocast's.
    """
    pads = int_pair("padding", padding, 0)
    steps, gaps = int_pair("stride", stride), int_pair("dilation", dilation)
    whole_number("groups", groups)
    check_floats("weight", weight, "out channels", "in channels", "height", "width")
    check_floats("features", x, "batch", weight.shape[1] * groups, "height", "width")
    if bias is not None:
        check_floats("bias", bias, weight.shape[0])
    size = [
        (x.shape[2 + i] + 2 * pads[i] - gaps[i] * (weight.shape[2 + i] - 1) - 1) // steps[i] + 1
        for i in range(2)
    ]
    if min(size) < 1:
        raise ValueError(f"features {list(x.shape)} is smaller than the kernel, even when padded")
    check_shape("mask", mask, x.shape[0], *size)
    check_same_device(features=x, mask=mask, weight=weight, bias=bias)
    dtype = autocast_dtype(x.device.type, x.dtype)
    return _masked_conv.dispatch(x, mask > 0, weight, bias, pads, steps, gaps, groups, dtype)
