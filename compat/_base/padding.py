"""Torch's `pad`, for calls that name several axes, of which one may be empty and stay so."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.compiling import is_known


def _pad_even_if_empty(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    if mode != "constant" or not is_known(x.numel() == 0):
        return functional.pad(x, pad, mode, value)
    shape = list(x.shape)
    for place, margin in enumerate(pad):
        shape[-1 - place // 2] += margin
    # Joining `x` keeps the result in autograd's graph.
    return torch.cat([x.flatten(), x.new_full((math.prod(shape),), value or 0)]).view(shape)


# An older one refuses to leave an axis empty while it pads another.
pad = functional.pad if torch.__version__ >= "2.13" else _pad_even_if_empty
