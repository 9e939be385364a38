"""A step of decoding: new keys and values go into a cache, and queries attend to all of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops.attention.cache import Cache
from compat._ops.attention.dot_product import NO_WINDOW, attention
from compat._ops.attention.lengths import (
    lengths_between,
    per_sequence,
    starts_of,
    table_of,
    values_of,
)
from compat._ops.attention.positions import rotate_sequences
from compat._ops.attention.scores import with_value_scores

_SPANS = "cache_leftpad and cache_seqlens"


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
    pages_name: str,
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
    refuse_onnx("attention with a cache")
    query_lengths = _lengths_of("q", q, "cu_seqlens_q", cu_seqlens_q)
    count = len(query_lengths)
    rows = per_sequence("cache_batch_idx", cache_batch_idx, range(count), q)
    cache = Cache(k_cache, v_cache, rows, pages, pages_name)
    check_floats("k_cache", k_cache, "rows", "tokens", "heads", q.shape[-1])
    check_same_device(q=q, k_cache=k_cache)
    firsts = per_sequence("cache_leftpad", cache_leftpad, [0] * count, q)
    held = ends = per_sequence("cache_seqlens", cache_seqlens, [cache.room] * count, q)
    cache.check_spans(firsts, held, _SPANS)
    if k is not None and v is not None:
        if cache_seqlens is None:
            raise ValueError("to append k and v, cache_seqlens must say where")
        added = _checked_new_lengths(cache, k, v, cu_seqlens_k_new)
        ends = [before + more for before, more in zip(held, added, strict=True)]
        cache.check_spans(held, ends, "cache_seqlens and the length of k")
        if rotation.cos is not None or rotation.sin is not None:
            has_places = causal or tuple(window) != NO_WINDOW
            q = _rotated(q, rotation, held, query_lengths, advancing=has_places)
            k = _rotated(k, rotation, held, added, advancing=True)
        cache.write(held, added, k.flatten(0, -3), v.flatten(0, -3))
    elif any(each is not None for each in (k, v, rotation.cos, rotation.sin)):
        raise ValueError("k and v must be given together, and rotary_cos and rotary_sin need them")
    options |= {"causal": causal, "window": window}
    return _attend(q, qv, cache, firsts, ends, cu_seqlens_q, options)


def _lengths_of(name: str, x: Tensor, starts_name: str, starts: Tensor | None) -> list[int]:
    check_floats(name, x, *(["batch"] if starts is None else []), "tokens", "heads", "depth")
    if starts is None:
        return [x.shape[1]] * len(x)
    return lengths_between(starts_name, values_of(starts_name, starts, "sequences + 1", x), len(x))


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
    firsts = per_sequence("rotary_seqlens", given, held, x)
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
    k, v, cu_seqlens_k = cache.packed(firsts, ends, _SPANS)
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
