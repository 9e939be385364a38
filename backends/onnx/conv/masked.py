"""Masked convolution, as a dense one."""

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import fixed, given, op, run, where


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
    y = op(
        "Conv",
        *(given(tensor) for tensor in (x, weight, bias) if tensor is not None),
        dilations=list(dilation),
        group=groups,
        kernel_shape=[fixed(side) for side in weight.shape[2:]],
        pads=[*padding, *padding],
        strides=list(stride),
    )
    shape = x.shape[0], weight.shape[0], *mask.shape[1:]
    return run(where(given(mask)[:, None], y, 0.0), shape, dtype)
