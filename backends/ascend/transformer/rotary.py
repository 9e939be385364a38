"""Rotary embedding by torch_npu, with the axes merged and split to suit it.

Its tables may vary over one axis, S. In mode "half" they may vary over B too.
"""

import math

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu

_WIDTH_LIMIT = 896
# How many rows may share one row of the tables.
_MOST_SHARING, _MOST_SHARING_TO_LEARN = 999, 1024


def _declines(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> tuple[str, ...]:
    return (
        missing_from_torch_npu("npu_rotary_mul", "rotary_mode")
        if interleaved
        else missing_from_torch_npu("npu_rotary_mul")
    )


@backend.kernel(
    "rotary",
    needs=torch_npu,
    declines=_declines,
    limits=[
        NO_EMPTY_TENSOR,
        Limit(f"under {_WIDTH_LIMIT} rotated channels", lambda cos: cos.shape[3] < _WIDTH_LIMIT),
    ],
)
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    width = cos.shape[3]
    head = x if width == x.shape[3] else x[..., :width]
    if not x.dtype == cos.dtype == sin.dtype:  # The vendor would round the tables to x's dtype.
        head, cos, sin = head.float(), cos.float(), sin.float()
    y = _turn(head, cos, sin, interleaved).to(x.dtype)
    return (y if width == x.shape[3] else torch.cat([y, x[..., width:]], 3)).contiguous()


def _turn(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotate all of x's channels, first reshaping what the vendor does not take as it is."""
    learns = torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad)
    if _fits(x.shape[:3], cos.shape[:3], interleaved, learns):
        return _call(x, cos, sin, interleaved)
    if cos.shape[2] > 1 and cos.shape[1] < x.shape[1]:  # Put the tokens before the heads.
        x, cos, sin = (tensor.transpose(1, 2) for tensor in (x, cos, sin))
        return _turn(x, cos, sin, interleaved).transpose(1, 2)
    # Every axis but the heads becomes S.
    merged = 3 if cos.shape[2] > 1 else 2
    tokens, table_shape = math.prod(x.shape[:merged]), (*x.shape[:merged], *cos.shape[merged:])
    cos, sin = (table.expand(table_shape).reshape(1, tokens, 1, -1) for table in (cos, sin))
    parts = pieces(x.reshape(1, tokens, -1, x.shape[3]), _MOST_SHARING, 2)
    return joined([_call(part, cos, sin, interleaved) for part in parts], 2).reshape(x.shape)


def _fits(sizes: torch.Size, table: torch.Size, interleaved: bool, learns: bool) -> bool:
    """Tell whether the call is BNSD, BSND or SBND as it stands, and within the vendor's limits."""
    most = _MOST_SHARING_TO_LEARN if learns else math.inf
    if interleaved:
        most = _MOST_SHARING
    for s in range(3):
        b, n = (axis for axis in range(3) if axis != s)
        if table[s] != sizes[s] or table[n] != 1 or (table[b] != 1 and (interleaved or s != 2)):
            continue
        if max(sizes[b], sizes[n]) <= _MOST_SHARING and sizes[b] * sizes[n] <= most:
            return True
    return False


def _call(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    mode = {"rotary_mode": "interleave"} if interleaved else {}  # Older releases lack the keyword.
    y: Tensor = torch_npu[""].npu_rotary_mul(x, cos, sin, **mode)
    return y
