"""The parity samples of dot-product attention."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat.dispatch import Draw


class _Case(NamedTuple):
    """A call. With several lengths for the queries and the keys, its sequences are packed."""

    queries: int | Sequence[int]
    keys: int | Sequence[int]
    heads: tuple[int, int] = (2, 2)
    depths: tuple[int, int] = (16, 16)
    scale: float | None = None
    causal: bool = False
    window: tuple[int, int] = (-1, -1)
    bottom_right: bool = True
    used: tuple[Sequence[int], Sequence[int]] | None = None
    bias: tuple[int, ...] | None = None
    mask: tuple[int, ...] | None = None
    alibi: bool = False
    learns: bool = False  # Whether the bias and the slopes take gradients.
    softcap: float = 0
    with_lse: bool = False


_BATCH = 2
_PACKED = [5, 0, 33, 7, 7, 2], [9, 3, 21, 7, 7, 0]
_CASES = {
    "causal": _Case(21, 21, (4, 2), (24, 24), causal=True, with_lse=True),
    "plain": _Case(19, 37),
    "more_queries": _Case(23, 9, (3, 1), causal=True, with_lse=True),
    "top_left": _Case(9, 23, depths=(24, 8), scale=0.3, causal=True, bottom_right=False),
    "window": _Case(70, 77, depths=(7, 13), window=(11, 3)),
    "padded": _Case(11, 17, causal=True, used=([11, 4], [6, 15]), with_lse=True),
    "bias": _Case(13, 18, (4, 2), bias=(1, 4, 13, 18), mask=(_BATCH, 1, 1, 18)),
    "learnt_bias": _Case(6, 11, bias=(_BATCH, 1, 6, 11), alibi=True, learns=True),
    "alibi": _Case(10, 15, (4, 1), causal=True, alibi=True, with_lse=True),
    "capped": _Case(12, 12, window=(5, -1), softcap=1.5, with_lse=True),
    "packed": _Case([17, 3, 30], [17, 3, 30], (4, 2)),
    "packed_causal": _Case(*_PACKED, causal=True, with_lse=True),
    "packed_window": _Case(*_PACKED, window=(4, 2), bottom_right=False),
    "packed_with_gaps": _Case([8, 8, 4], [6, 12, 4], used=([5, 8, 0], [6, 7, 3])),
    "no_keys": _Case(3, 0, with_lse=True),
    "empty": _Case(0, 5),
}


def _tensors(case: _Case, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    def rows(lengths: int | Sequence[int]) -> tuple[int, ...]:
        return (_BATCH, lengths) if isinstance(lengths, int) else (sum(lengths),)

    (heads, key_heads), (depth, value_depth) = case.heads, case.depths
    q = draw.normal(*rows(case.queries), heads, depth)
    k = draw.normal(*rows(case.keys), key_heads, depth)
    # Models cut their values from a wider projection.
    return q, k, draw.normal(*rows(case.keys), key_heads, 2, value_depth)[..., 1, :]


def _settings(case: _Case, draw: Draw) -> tuple[Any, ...]:
    """Return the arguments from `scale` to `seqused_k`."""
    starts = [
        None if isinstance(lengths, int) else [0, *accumulate(lengths)]
        for lengths in (case.queries, case.keys)
    ]
    tables = [
        None if numbers is None else torch.tensor(numbers, dtype=torch.int32, device=draw.device)
        for numbers in (*starts, *(case.used or (None, None)))
    ]
    return case.scale, case.causal, case.window, case.bottom_right, *tables


def _slopes(case: _Case, draw: Draw) -> Tensor | None:
    if not case.alibi:
        return None
    slopes = draw.raw_normal(case.heads[0]).abs() / 4
    return draw.floats(slopes, working_dtype(draw.dtype), case.learns)


def _sample(case: _Case) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        bias = case.bias and draw.floats(draw.raw_normal(*case.bias), grad=case.learns)
        mask = case.mask and draw.integers(4, *case.mask) > 0
        last = _slopes(case, draw), case.softcap, 0.0, None, case.with_lse
        return *_tensors(case, draw), *_settings(case, draw), bias, mask, *last

    return make


def _backward_sample(case: _Case) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        q, k, v = _tensors(case, draw)
        grad, out = (draw.normal(*q.shape[:-1], v.shape[-1]) for _ in range(2))
        # It is large enough to have come from these keys and others.
        lse = draw.raw_normal(*q.shape[:-1]).mT.abs() + 5
        lse = draw.floats(lse, working_dtype(draw.dtype))
        return grad, q, k, v, out, lse, *_settings(case, draw), _slopes(case, draw), case.softcap

    return make


SAMPLES = {name: _sample(case) for name, case in _CASES.items()}
BACKWARD_SAMPLES = {
    name: _backward_sample(_CASES[name])
    for name in ("plain", "more_queries", "capped", "packed_causal", "packed_with_gaps", "empty")
}
