"""Rotary position embedding."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends.reference import backend


@backend.kernel("rotary")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turn each pair of `x`'s channels by the tables, as `compat._ops.transformer.rotary` states.

    Here all three tensors have four axes.
    """
    width = cos.shape[3]
    head, axis = widen(x[..., :width]), -1 if interleaved else -2
    a, b = head.unflatten(3, (width // 2, 2) if interleaved else (2, width // 2)).unbind(axis)
    turned = torch.stack([-b, a], axis).flatten(3)
    y = (head * cos.to(head.dtype) + turned * sin.to(head.dtype)).to(x.dtype)
    return (y if width == x.shape[3] else torch.cat([y, x[..., width:]], 3)).contiguous()
