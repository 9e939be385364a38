"""Masks that are told by lengths and windows: attention under one, and its dense form."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_broadcasts, check_floating, check_floats, check_shape
from compat._ops.attention.cache import Cache
from compat._ops.attention.dot_product import NO_WINDOW, attention, attention_backward
from compat._ops.attention.lengths import is_readable, table_of
from compat.backends._shared.attention.sequences import host_values
from compat.backends._shared.attention.shares import share_of_gradients


class Pattern(NamedTuple):
    """Which keys each query sees. Its tables of lengths may lie on any device.

    Attributes:
        window: How many keys a query sees before and after its own place. -1 sets no bound.
        bottom_right: Whether a sequence's last query has the place of its last key.
        bias: It is added to the scores.
        query_starts: If the sequences are packed, each one's first query, and then the last's end.
        key_starts: The same for the keys. With `pages`, each is a place in its sequence's own row,
            and is 0 by default.
        key_lengths: How many keys each sequence has, if they need not reach the next one's start.
            With `pages`, it counts from the start of the sequence's row.
        pages: `[sequences, pages]`, the pages of keys that make up each sequence's row.
        page_size: The keys in a page.
    """

    window: tuple[int, int] = NO_WINDOW
    bottom_right: bool = True
    bias: Tensor | None = None
    query_starts: Tensor | None = None
    key_starts: Tensor | None = None
    key_lengths: Tensor | None = None
    pages: Tensor | None = None
    page_size: int = 1


def attention_under(
    pattern: Pattern, q: Tensor, k: Tensor, v: Tensor, **options: Any
) -> tuple[Tensor, Any]:
    """Return `attention` under a pattern, for tensors `[batch, tokens, ..., depth]`.

    Between the tokens and the depth they have no axis, one of heads, or two of groups and of the
    heads in a group. The log-sum-exp is `[batch, ..., queries]`, with an axis of 1 for no heads.
    """
    _check_inputs(pattern, q, k, v)
    if q.dim() > 3 and _repeats_a_head(k) and _repeats_a_head(v):
        k, v = k[..., :1, :], v[..., :1, :]
    queries, keys, values = (_as_the_op_takes(pattern, x) for x in (q, k, v))
    options.update(_options_of(pattern, q.device))
    if pattern.key_lengths is not None:
        cache = _cache_of(pattern, keys, values)
        keys, values, options["cu_seqlens_k"] = cache.packed(*_key_spans(pattern), "attn_bias")
    out, lse = attention(queries, keys, values, bias=_bias_of(pattern, q), **options)
    if lse is not None:
        lse = lse.reshape(q.shape[0], *(q.shape[2:-1] or [1]), q.shape[1])
    return out.reshape(*q.shape[:-1], v.shape[-1]), lse


def gradients_under(
    pattern: Pattern,
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    scale: float | None,
) -> tuple[Tensor, ...]:
    """Return what `attention_backward` does, for the arguments and results of `attention_under`."""
    _check_inputs(pattern, q, k, v)
    for name, x in (("output", out), ("grad", grad)):
        check_floats(name, x, *q.shape[:-1], v.shape[-1])
    check_floats("lse", lse, q.shape[0], *(q.shape[2:-1] or [1]), q.shape[1])
    if pattern.bias is not None or pattern.key_lengths is not None:  # The op takes neither.
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_() for x in (q, k, v)]
            own = attention_under(pattern, *inputs, scale=scale, with_lse=True)
        return share_of_gradients(inputs, *own, grad, out, lse)
    tensors = [_as_the_op_takes(pattern, x) for x in (grad, q, k, v, out)]
    lse = lse.flatten(1, -2) if pattern.query_starts is None else lse.flatten(0, -2)
    grad, queries, keys, values, out = tensors
    options = _options_of(pattern, q.device)
    found = attention_backward(grad, queries, keys, values, out, lse, scale, **options)
    return tuple(each.reshape(x.shape) for each, x in zip(found, (q, k, v), strict=True))


def _check_inputs(pattern: Pattern, q: Tensor, k: Tensor, v: Tensor) -> None:
    check_floating("query", q)
    if not 3 <= q.dim() <= 5:
        raise ValueError(f"query must have 3, 4 or 5 axes, but has shape {list(q.shape)}")
    heads = [*q.shape[2:-2], "heads"] if q.dim() > 3 else []
    check_floats("key", k, q.shape[0], "keys", *heads, q.shape[-1])
    check_floats("value", v, *k.shape[:-1], "depth")
    if pattern.query_starts is not None and q.shape[0] != 1:
        raise ValueError(f"a block-diagonal mask needs a batch of 1, but query has {q.shape[0]}")
    _check_total(pattern.query_starts, q, "queries")
    if pattern.key_lengths is None:  # Otherwise there may be keys that no sequence uses.
        _check_total(pattern.key_starts, k, "keys")


def _check_total(starts: Tensor | None, x: Tensor, tokens: str) -> None:
    if starts is not None and is_readable(starts):
        total = host_values(starts)[-1]
        if total != x.shape[1]:
            raise ValueError(f"attn_bias has {total:,} {tokens}, but there are {x.shape[1]:,}")


def _repeats_a_head(x: Tensor) -> bool:
    """Tell whether `expand` made the heads, so that one of them can take the gradient of all."""
    return x.stride(-2) == 0 and not (x.is_leaf and x.requires_grad)


def _as_the_op_takes(pattern: Pattern, x: Tensor) -> Tensor:
    x = x.unsqueeze(2) if x.dim() == 3 else x.flatten(2, -2)
    return x if pattern.query_starts is None else x.squeeze(0)


def _options_of(pattern: Pattern, device: torch.device) -> dict[str, Any]:
    options: dict[str, Any] = {"window": pattern.window, "bottom_right": pattern.bottom_right}
    for name, table in (("q", pattern.query_starts), ("k", pattern.key_starts)):
        if table is not None:
            is_here = table.device == device
            options[f"cu_seqlens_{name}"] = (
                table if is_here else table_of(host_values(table), device)
            )
    return options


def _bias_of(pattern: Pattern, q: Tensor) -> Tensor | None:
    bias = pattern.bias
    if bias is not None and q.dim() == bias.dim() == 3:
        return bias.unsqueeze(1)
    if bias is not None and q.dim() == 5 and bias.dim() > 2:  # The op has one axis of heads.
        check_broadcasts("attn_bias", bias, [q.shape[0], *q.shape[2:4], q.shape[1], bias.shape[-1]])
        bias = bias[(None,) * (5 - bias.dim())]
        return bias.expand(-1, *q.shape[2:4], -1, -1).flatten(1, 2)
    return bias


def _key_spans(pattern: Pattern) -> tuple[Sequence[int], Sequence[int]]:
    """Return where each sequence's keys start, and where they end."""
    starts = () if pattern.key_starts is None else host_values(pattern.key_starts)
    if pattern.key_lengths is None:
        return starts[:-1], starts[1:]
    lengths = host_values(pattern.key_lengths)
    firsts = starts[:-1] or [0] * len(lengths)
    if pattern.pages is not None:
        return firsts, lengths
    return firsts, [first + length for first, length in zip(firsts, lengths, strict=True)]


def _cache_of(pattern: Pattern, k: Tensor, v: Tensor) -> Cache:
    assert pattern.key_lengths is not None
    count = len(pattern.key_lengths)
    if pattern.pages is None:
        return Cache(k[None], v[None], [0] * count)
    if len(k) % pattern.page_size:
        raise ValueError(f"key has {len(k):,} tokens, which are not pages of {pattern.page_size:,}")
    k, v = (x.unflatten(0, (-1, pattern.page_size)) for x in (k, v))
    return Cache(k, v, range(count), pattern.pages.to(k.device), "block_tables")


def dense_bias(
    pattern: Pattern, shape: Sequence[int], dtype: torch.dtype, device: torch.device | str
) -> Tensor:
    """Return the scores' bias `[..., queries, keys]`, which is minus infinity for an unseen key.

    With pages, the last axis instead has the keys of all pages up to the last one that is named.
    """
    if pattern.query_starts is None:
        seen = _band(pattern, shape[-2], shape[-1], device)
    else:
        seen = _blocks(pattern, host_values(pattern.query_starts), shape, device)
    table = torch.zeros(seen.shape, dtype=dtype, device=device).masked_fill(~seen, -math.inf)
    table = table.expand(*shape[:-1], -1)
    if pattern.bias is not None:
        return table + pattern.bias
    return table.contiguous() if pattern.query_starts is None else table


def _band(pattern: Pattern, queries: int, keys: int, device: torch.device | str) -> Tensor:
    (left, right), shift = pattern.window, keys - queries if pattern.bottom_right else 0
    seen = torch.ones(queries, keys, dtype=torch.bool, device=device)
    seen = seen if left < 0 else seen.triu(shift - left)
    return seen if right < 0 else seen.tril(shift + right)


def _blocks(
    pattern: Pattern, query_starts: Sequence[int], shape: Sequence[int], device: torch.device | str
) -> Tensor:
    pages, size = pattern.pages, pattern.page_size
    if pages is not None:
        keys = (int(pages.max()) + 1) * size
    else:
        assert pattern.key_starts is not None
        keys = host_values(pattern.key_starts)[-1]
    seen = torch.zeros(query_starts[-1], keys, dtype=torch.bool, device=device)
    check_shape("the mask", seen, shape[-2], shape[-1] if pages is None else keys)
    spans = zip(pairwise(query_starts), *_key_spans(pattern), strict=True)
    for sequence, ((start, stop), first, end) in enumerate(spans):
        columns = torch.arange(first, end, device=device)
        if pages is not None:
            columns = pages[sequence].to(device)[columns // size] * size + columns % size
        seen[start:stop, columns] = _band(pattern, stop - start, end - first, device)
    return seen
