"""Attention over a cache of keys and values, which may be paged, and appending to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.attention.dot_product import NO_WINDOW, attention
from compat._ops.attention.lengths import (
    lengths_between,
    starts_of,
    table_of,
    token_places,
    values_of,
)
from compat._ops.attention.positions import rotate_sequences
from compat.backends._shared.attention.sequences import host_values


@dataclass(frozen=True)
class Cache:
    """Keys and values, and where each sequence has its own.

    Attributes:
        keys: `[rows, tokens, heads, depth]`. A row is one sequence's, or else one page.
        values: In the keys' shape but for their depth.
        rows: Each sequence's row of the cache, or of `pages` if that is given.
        pages: `[rows, pages]`, the pages that make up each row.
    """

    keys: Tensor
    values: Tensor
    rows: Sequence[int]
    pages: Tensor | None = None

    def __post_init__(self) -> None:
        check_floats("k_cache", self.keys, "rows", "tokens", "heads", "depth")
        check_floats("v_cache", self.values, *self.keys.shape[:3], "depth")
        if self.pages is not None:
            check_integer("the table of pages", self.pages)
            check_shape("the table of pages", self.pages, "sequences", "pages")
        check_same_device(k_cache=self.keys, v_cache=self.values, pages=self.pages)
        count = len(self.keys if self.pages is None else self.pages)
        for sequence, row in enumerate(self.rows):
            if not 0 <= row < count:
                raise ValueError(f"sequence {sequence} needs row {row} of a cache that has {count}")

    @property
    def room(self) -> int:
        """How many tokens a sequence may have."""
        return self.keys.shape[1] * (1 if self.pages is None else self.pages.shape[1])

    def check_spans(self, firsts: Sequence[int], ends: Sequence[int]) -> None:
        """Raise `ValueError` unless each sequence's tokens, from first to end, lie in the cache."""
        for sequence, (first, end) in enumerate(zip(firsts, ends, strict=True)):
            if not 0 <= first <= end <= self.room:
                raise ValueError(
                    f"sequence {sequence} runs from token {first:,} to {end:,}, "
                    f"but the cache has room for {self.room:,}"
                )
        if self.pages is None:
            return
        table, size = host_values(self.pages), self.keys.shape[1]
        for row, first, end in zip(self.rows, firsts, ends, strict=True):
            used = table[row][first // size : -(-end // size)] if end > first else ()  # type: ignore[index]
            if used and not 0 <= min(used) <= max(used) < len(self.keys):
                raise ValueError(
                    f"row {row} of the table of pages holds {used}, "
                    f"but the cache has {len(self.keys):,} pages"
                )

    def slots(self, firsts: Sequence[int], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the index in `keys` of each token of spans that `check_spans` has passed."""
        sequences, places = token_places(firsts, lengths, self.keys.device)
        rows = table_of(self.rows, self.keys.device)[sequences].long()
        if self.pages is None:
            return rows, places
        size = self.keys.shape[1]
        return self.pages[rows, places // size].long(), places % size

    def packed(self, firsts: Sequence[int], ends: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return a copy of these spans' keys and values end to end, and their `cu_seqlens`."""
        self.check_spans(firsts, ends)
        lengths = [end - first for first, end in zip(firsts, ends, strict=True)]
        slots = self.slots(firsts, lengths)
        return self.keys[slots], self.values[slots], starts_of(lengths, self.keys.device)


class Rotation(NamedTuple):
    """The tables `[positions, pairs]` by which queries and new keys are rotated.

    `firsts` holds each sequence's first position, if that is not the length of its cache.
    """

    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    firsts: Tensor | None = None


def attention_with_cache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    rotation: Rotation,
    *,
    cache_seqlens: int | Tensor | None,
    cache_batch_idx: Tensor | None,
    cache_leftpad: Tensor | None,
    pages: Tensor | None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    qv: Tensor | None = None,
    causal: bool,
    window: Sequence[int],
    **options: Any,
) -> tuple[Tensor, Any]:
    """Append `k` and `v` to a cache in place, and return `attention` of `q` over all that it holds.

    The arguments have flash_attn's meanings. The cache is written only once they are known to fit
    it, and gets no gradient history.
    """
    query_lengths = _lengths_of("q", q, "cu_seqlens_q", cu_seqlens_q)
    count = len(query_lengths)
    rows = _per_sequence("cache_batch_idx", cache_batch_idx, range(count), q)
    cache = Cache(k_cache, v_cache, rows, pages)
    check_same_device(q=q, k_cache=k_cache)
    firsts = _per_sequence("cache_leftpad", cache_leftpad, [0] * count, q)
    held = ends = _per_sequence("cache_seqlens", cache_seqlens, [cache.room] * count, q)
    cache.check_spans(firsts, held)
    if k is not None and v is not None:
        if cache_seqlens is None:
            raise ValueError("to append k and v, cache_seqlens must say where")
        added = _checked_new_lengths(cache, k, v, cu_seqlens_k_new)
        ends = [before + more for before, more in zip(held, added, strict=True)]
        cache.check_spans(held, ends)
        if rotation.cos is not None or rotation.sin is not None:
            has_places = causal or tuple(window) != NO_WINDOW
            q = _rotated(q, rotation, held, query_lengths, advancing=has_places)
            k = _rotated(k, rotation, held, added, advancing=True)
        slots = cache.slots(held, added)
        with torch.no_grad():
            k_cache[slots], v_cache[slots] = k.flatten(0, -3), v.flatten(0, -3)
    elif any(each is not None for each in (k, v, rotation.cos, rotation.sin)):
        raise ValueError("k and v must be given together, and rotary_cos and rotary_sin need them")
    options |= {"causal": causal, "window": window}
    return _attend(q, qv, cache, firsts, ends, cu_seqlens_q, options)


def _lengths_of(name: str, x: Tensor, starts_name: str, starts: Tensor | None) -> list[int]:
    check_floats(name, x, *(["batch"] if starts is None else []), "tokens", "heads", "depth")
    if starts is None:
        return [x.shape[1]] * len(x)
    return lengths_between(starts_name, values_of(starts_name, starts, "sequences + 1", x), len(x))


def _per_sequence(
    name: str, given: int | Tensor | None, default: Sequence[int], like: Tensor
) -> Sequence[int]:
    if isinstance(given, Tensor):
        return values_of(name, given, len(default), like)
    return default if given is None else [whole_number(name, given, least=0)] * len(default)


def _checked_new_lengths(cache: Cache, k: Tensor, v: Tensor, starts: Tensor | None) -> list[int]:
    lengths = _lengths_of("k", k, "cu_seqlens_k_new", starts)
    if len(lengths) != len(cache.rows):
        raise ValueError(f"k has {len(lengths)} sequences, but q has {len(cache.rows)}")
    for name, new, old in (("k", k, cache.keys), ("v", v, cache.values)):
        check_floats(name, new, *k.shape[:-2], *old.shape[2:])
        check_same_device(**{name: new, f"{name}_cache": old})
        if new.dtype != old.dtype:
            raise TypeError(f"{name} has dtype {new.dtype}, but {name}_cache has {old.dtype}")
    return lengths


def _rotated(
    x: Tensor, rotation: Rotation, held: Sequence[int], lengths: Sequence[int], advancing: bool
) -> Tensor:
    cos, sin, interleaved, given = rotation
    if cos is None or sin is None:
        raise ValueError("rotary_cos and rotary_sin must be given together")
    firsts = _per_sequence("rotary_seqlens", given, held, x)
    return rotate_sequences(x, cos, sin, interleaved, firsts, lengths, advancing)


def _attend(
    q: Tensor,
    qv: Tensor | None,
    cache: Cache,
    firsts: Sequence[int],
    ends: Sequence[int],
    cu_seqlens_q: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Any]:
    count, is_batched = len(ends), cu_seqlens_q is None
    is_in_order = cache.pages is None and list(cache.rows) == list(range(count))
    if is_batched and is_in_order and not any(firsts):  # The cache serves as it lies, with no copy.
        longest = max(ends, default=0)
        k, v = cache.keys[:count, :longest], cache.values[:count, :longest]
        used = table_of(ends, q.device) if len(set(ends)) > 1 else None
        return attention(*with_value_scores(q, k, v, qv), seqused_k=used, **options)
    k, v, cu_seqlens_k = cache.packed(firsts, ends)
    if not is_batched:
        options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
        return attention(*with_value_scores(q, k, v, qv), **options)
    starts = starts_of([q.shape[1]] * count, q.device)
    queries, k, v = with_value_scores(q, k, v, qv)
    options |= {"cu_seqlens_q": starts, "cu_seqlens_k": cu_seqlens_k}
    out, lse = attention(queries.flatten(0, 1), k, v, **options)
    if lse is not None:
        lse = lse.unflatten(1, q.shape[:2]).transpose(0, 1).contiguous()
    return out.unflatten(0, q.shape[:2]), lse


def with_value_scores(
    q: Tensor, k: Tensor, v: Tensor, qv: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return queries, keys and values whose dot products are `q · k + qv · v`, if `qv` is given."""
    if qv is None:
        return q, k, v
    check_floats("qv", qv, *q.shape[:-1], v.shape[-1])
    return torch.cat([q, qv], -1), torch.cat([k, v], -1), v


def used_keys(
    k: Tensor,
    v: Tensor,
    cu_seqlens_k: Tensor,
    seqused_k: Tensor | None,
    leftpad_k: Tensor | None,
    pages: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the keys and values in use, packed, and their `cu_seqlens`.

    `k` and `v` are packed, or with `pages` they are a paged cache. A sequence's keys run from
    `leftpad_k` to `seqused_k`, or to the end that `cu_seqlens_k` gives.
    """
    starts = values_of("cu_seqlens_k", cu_seqlens_k, "sequences + 1", k)
    slots = lengths_between("cu_seqlens_k", starts)
    firsts = _per_sequence("leftpad_k", leftpad_k, [0] * len(slots), k)
    ends = _per_sequence("seqused_k", seqused_k, slots, k)
    if pages is not None:
        return Cache(k, v, range(len(slots)), pages).packed(firsts, ends)
    for sequence, (first, end, slot) in enumerate(zip(firsts, ends, slots, strict=True)):
        if not 0 <= first <= end <= slot:
            raise ValueError(
                f"sequence {sequence} uses keys {first:,} to {end:,}, but has {slot:,} rows"
            )
    shifted = [[*map(sum, zip(starts, places, strict=False))] for places in (firsts, ends)]
    return Cache(k[None], v[None], [0] * len(slots)).packed(*shifted)
