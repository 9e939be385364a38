"""The parts of a deformable convolution around its sampling, which backends share."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from compat._base.precision import widen, working_dtype


def product_dtype(x: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Return the dtype to which a kernel rounds samples and weight, for a result of `dtype`.

    A GPU multiplies in 16 bits where the result has them, as under autocast, and sums in float32.
    Where a sample lies is never rounded.
    """
    return dtype if x.is_cuda else working_dtype(x.dtype)


def tap_places(
    offset: Tensor,
    mask: Tensor | None,
    kernel: Sequence[int],
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
) -> Tensor:
    """Return each tap's y, x and scale, as `[batch, sites, taps, deform groups, 3]`.

    The sites are the output's pixels. y and x are in the input's pixels, and all have the offset's
    dtype.
    """
    rows, columns = (
        (torch.arange(kernel[axis], device=offset.device) * dilation[axis] - padding[axis])[:, None]
        + torch.arange(offset.shape[2 + axis], device=offset.device) * stride[axis]
        for axis in (0, 1)
    )
    groups = offset.shape[1] // (2 * math.prod(kernel))
    dy, dx = offset.unflatten(1, (groups, *kernel, 2)).unbind(4)
    scale = torch.ones_like(dy) if mask is None else mask.to(dy.dtype).reshape(dy.shape)
    places = torch.stack([dy + rows[:, None, :, None], dx + columns[:, None], scale])
    return places.flatten(5).flatten(3, 4).permute(1, 4, 3, 2, 0)


def weigh_columns(
    columns: Iterable[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    sites: Sequence[int],
) -> Tensor:
    """Multiply sampled columns by the weight, and return maps `[batch, out, rows, columns]`.

    `columns` yields chunks `[sites, taps, channels]`, which together cover the grid whose (batch,
    rows, columns) is `sites`.
    """
    outputs, depth, height, width = weight.shape
    matrices = weight.permute(0, 2, 3, 1).reshape(groups, outputs // groups, height * width * depth)
    chunks = []
    for values in columns:
        grouped = values.unflatten(2, (groups, depth)).permute(2, 0, 1, 3).flatten(2)
        if groups == 1:
            # Unlike bmm's, this backward lays the columns' gradient out as the columns are.
            chunks.append(torch.mm(matrices.squeeze(0), grouped.squeeze(0).t()))
        else:
            chunks.append(torch.bmm(matrices, grouped.transpose(1, 2)).flatten(0, 1))
    result = torch.cat(chunks, 1)
    if bias is not None:
        result = result + bias.to(result.dtype)[:, None]
    return result.view(outputs, *sites).transpose(0, 1).contiguous()


def convolve_by_images(
    sample: Callable[[Tensor, Tensor], Tensor],
    most_values: int,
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
    """Run the whole of `deform_conv`, given a kernel that only samples.

    `sample` takes maps with their channels last, and their `tap_places`. It is asked for
    `most_values` at a time, unless one image has more.
    """
    maps = widen(x).permute(0, 2, 3, 1).contiguous()
    places = tap_places(offset.to(maps.dtype), mask, weight.shape[2:], stride, padding, dilation)
    length = max(1, most_values // max(1, places.shape[1] * places.shape[2] * x.shape[1]))
    chunks = zip(maps.split(length), places.contiguous().split(length), strict=True)
    columns = (sample(*chunk).flatten(0, 1) for chunk in chunks)
    sites = x.shape[0], *offset.shape[2:]
    return weigh_columns(columns, weight.to(maps.dtype), bias, groups, sites).to(dtype)
