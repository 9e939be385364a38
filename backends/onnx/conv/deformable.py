"""Deformable convolution as `GridSample` and a pointwise `Conv`, which opset 18 has."""

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import grid_samples
from compat.backends.onnx._graph import arange, fixed, given, op, run


@backend.kernel("deform_conv")
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    maps, moves = given(x), given(offset)
    outputs, inputs, kernel_rows, kernel_columns = map(fixed, weight.shape)
    taps, channels = kernel_rows * kernel_columns, inputs * groups
    batch, rows, columns = maps.size(0), moves.size(2), moves.size(3)
    images = batch * deform_groups
    moves, tap = moves.reshape(images, taps, 2, rows, columns), arange(taps)[:, None, None]
    places = []
    for axis, (site, step) in enumerate(
        [(arange(rows)[:, None], tap // kernel_columns), (arange(columns), tap % kernel_columns)]
    ):
        pixel = (site * stride[axis] - padding[axis] + step * dilation[axis]).float()
        share = (pixel + moves[:, :, axis] + 0.5) / maps.size(2 + axis)
        places.append(share.reshape(images, taps, rows * columns))
    maps = maps.reshape(images, channels // deform_groups, maps.size(2), maps.size(3))
    samples = grid_samples(maps, places[1], places[0])
    if mask is not None:
        samples = samples * given(mask).reshape(images, 1, taps, rows * columns)
    parameters = [given(weight).reshape(outputs, inputs * taps, 1, 1)]
    parameters += [] if bias is None else [given(bias)]
    samples = samples.reshape(batch, channels * taps, rows, columns)
    y = op("Conv", samples, *parameters, group=groups, kernel_shape=[1, 1])
    return run(y, (x.shape[0], outputs, *offset.shape[2:]), dtype)
