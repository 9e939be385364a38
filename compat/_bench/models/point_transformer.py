"""The attention of Point Transformer V3, over the patches of a batch of scans."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from compat._bench.models._inputs import normal, size
from compat._bench.models.layer import Layer
from compat._ops.attention.dot_product import attention
from compat.dispatch import Draw

_PATCH, _DEPTH = 1024, 16


def _patches(lengths: list[int], heads: int, draw: Draw) -> tuple[Any, ...]:
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cpu")
    return normal(draw, sum(lengths), 3, heads, _DEPTH), starts


def _second_stage(draw: Draw) -> tuple[Any, ...]:
    return _patches([size(_PATCH)] * size(24), 4, draw)


def _last_stage(draw: Draw) -> tuple[Any, ...]:
    # A scan of fewer points than a patch is one short sequence.
    return _patches([size(points) for points in (_PATCH, 781, 533, 902)], 32, draw)


def _attend(qkv: Tensor, starts: Tensor) -> Tensor:
    q, k, v = qkv.unbind(1)
    out: Tensor = attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts)[0]
    return out


LAYERS = {
    "attention in whole patches": Layer("attention", _second_stage, _attend),
    "attention in unequal patches": Layer("attention", _last_stage, _attend),
}
