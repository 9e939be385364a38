"""Masked convolution: a dense one, or under a thin mask on a CPU only the wanted pixels."""

import torch
from torch import Tensor

from compat._base import tf32
from compat._base.precision import widen
from compat.backends._shared.conv.columns import weigh_columns
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels

_WITHOUT_WAITS = "cpu"
# Gathering windows beats a dense convolution only under a thin mask, and where each input value
# enters many products.
_LARGEST_SHARE, _LEAST_PRODUCTS = 0.25, 256


@backend.kernel("masked_conv", uses_tf32=tf32.in_convolutions)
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
    """Convolve `x`, and return 0 wherever `mask` is false.

    `compat._ops.conv.masked` states the contract. Here `mask` is bool, `padding`, `stride` and
    `dilation` are (y, x) pairs, and the result has `dtype`.
    """
    wide = widen(x)
    weight, bias = weight.to(wide.dtype), None if bias is None else bias.to(wide.dtype)
    if _listing_pays(mask, weight):
        y = _at_listed_pixels(wide, mask, weight, bias, padding, stride, dilation, groups)
        return y.to(dtype)
    y = torch.conv2d(wide, weight, bias, stride, padding, dilation, groups)
    return y.masked_fill(~mask[:, None], 0).to(dtype)


def _listing_pays(mask: Tensor, weight: Tensor) -> bool:
    # Counting the pixels would wait for an accelerator, and break a graph.
    if mask.device.type != _WITHOUT_WAITS or torch.compiler.is_compiling():
        return False
    products = weight.numel() // max(weight.shape[1], 1)
    return products >= _LEAST_PRODUCTS and int(mask.sum()) < _LARGEST_SHARE * mask.numel()


def _at_listed_pixels(
    x: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: tuple[int, int],
    stride: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> Tensor:
    pixels = Pixels(x)
    image, *places = mask.nonzero(as_tuple=True)
    down, across = (
        place[:, None] * step - pad + gap * torch.arange(taps, device=x.device)
        for place, step, pad, gap, taps in zip(
            places, stride, padding, dilation, weight.shape[2:], strict=True
        )
    )
    down, across = down[:, :, None], across[:, None]
    inside = (down >= 0) & (down < pixels.height) & (across >= 0) & (across < pixels.width)
    rows = pixels.row_at(image[:, None, None], down, across, inside).flatten(1)
    columns = pixels.rows.index_select(0, rows.flatten()).view(*rows.shape, x.shape[1])
    values = weigh_columns([columns], weight, bias, groups, (len(rows), 1, 1))
    y = x.new_zeros(len(mask), len(weight), *mask.shape[1:])
    y[image, :, places[0], places[1]] = values.flatten(1)
    return y
