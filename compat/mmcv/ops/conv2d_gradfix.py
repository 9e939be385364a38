"""Torch's convolutions. mmcv wrapped them for higher derivatives, which torch now has itself."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from compat._ops._checks.settings import IntOrPair

__all__ = ["conv2d", "conv_transpose2d", "no_weight_gradients"]


def no_weight_gradients(disable: bool = True) -> AbstractContextManager[None]:
    """It changes nothing, since `torch.autograd.grad` skips gradients that are not asked for."""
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
    return torch.conv_transpose2d(
        input, weight, bias, stride, padding, output_padding, groups, dilation
    )
