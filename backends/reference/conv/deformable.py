"""Deformable convolution, as bilinear samples and a matrix product."""

import torch
from torch import Tensor

from compat._base import tf32
from compat.backends._shared.conv.columns import tap_places, weigh_columns
from compat.backends._shared.recompute import recomputed
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels

_VALUES = 2**24  # Sampled at a time on a CPU; an accelerator takes 4 times as many.


@backend.kernel("deform_conv", uses_tf32=tf32.in_matmuls)
@recomputed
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
    """Convolve `x` with taps that `offset` moves and `mask` scales.

    `compat._ops.conv.deformable` states the contract. Here `stride`, `padding` and `dilation` are
    (y, x) pairs, `offset` and `mask` have exactly the output's size, and the result has `dtype`.
    The tensors' dtypes may differ.
    """
    batch, channels, height, width = x.shape
    pixels = Pixels(x.reshape(batch * deform_groups, channels // deform_groups, height, width))
    wide = pixels.rows.dtype
    places = tap_places(offset.to(wide), mask, weight.shape[2:], stride, padding, dilation)
    images = torch.arange(batch * deform_groups, device=x.device).view(batch, 1, 1, deform_groups)
    images = images.expand(-1, places.shape[1], -1, -1)
    at_once = _VALUES if x.device.type == "cpu" else 4 * _VALUES
    length = max(1, at_once // (places.shape[2] * max(channels, 16 * deform_groups)))
    chunks = zip(*[values.flatten(0, 1).split(length) for values in (images, places)], strict=True)
    columns = (
        pixels.sample(image, at[..., 0], at[..., 1], clamp=False, scale=at[..., 2]).flatten(2)
        for image, at in chunks
    )
    sites = batch, *offset.shape[2:]
    return weigh_columns(columns, weight.to(wide), bias, groups, sites).to(dtype)
