"""Torch's 2D convolutions, under the names that mmcv gave them to support higher derivatives.

Torch now has those derivatives itself, so nothing is added here.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from compat._ops._checks.settings import IntOrPair

__all__ = ["conv2d", "conv_transpose2d", "no_weight_gradients"]


def no_weight_gradients(disable: bool = True) -> AbstractContextManager[None]:
    """Return a context manager that does nothing, for code that uses mmcv's to save time.

    mmcv's skips the gradients of convolutions' weights, which `torch.autograd.grad` already does
    when they are not asked for. `disable` is ignored.
    """
    return nullcontext()


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve feature maps with filters, exactly as `torch.nn.functional.conv2d` does.

    Args:
        input: `[batch, in_channels, height, width]`.
        weight: `[out_channels, in_channels // groups, kernel rows, kernel columns]`.
        bias: `[out_channels]`, or `None`.
        stride: The step between windows, as `(y, x)` or one number for both.
        padding: The zeros on each side, likewise.
        dilation: The step between a window's taps, likewise.
        groups: The number of groups of channels that are convolved separately.

    Returns:
        `[batch, out_channels, out height, out width]`.
    """
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """Apply a transposed convolution, exactly as `torch.nn.functional.conv_transpose2d` does.

    Args:
        input: `[batch, in_channels, height, width]`.
        weight: `[in_channels, out_channels // groups, kernel rows, kernel columns]`.
        bias: `[out_channels]`, or `None`.
        stride: The step in the result between input pixels, as `(y, x)` or one number for both.
        padding: The pixels to crop from each side of the result, likewise.
        output_padding: The pixels to add at the result's bottom and right, likewise.
        groups: The number of groups of channels that are convolved separately.
        dilation: The step between a window's taps, as `(y, x)` or one number for both.

    Returns:
        `[batch, out_channels, out height, out width]`.
    """
    return torch.conv_transpose2d(
        input, weight, bias, stride, padding, output_padding, groups, dilation
    )
