import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends.reference import backend


@backend.kernel("masked_conv")
def masked_conv(
    x: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: tuple[int, int],
    stride: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    dtype: torch.dtype,
) -> Tensor:
    """Dense, because listing the mask's pixels would wait for the device."""
    wide = widen(x)
    bias = None if bias is None else bias.to(wide.dtype)
    y = torch.conv2d(wide, weight.to(wide.dtype), bias, stride, padding, dilation, groups)
    return y.masked_fill(~mask[:, None], 0).to(dtype)
