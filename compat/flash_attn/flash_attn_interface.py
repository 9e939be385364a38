"""flash_attn's attention functions, and the two passes apart, as ring attention calls them.

Release 1's three `flash_attn_unpadded_*` functions are here too, for code that knows no others.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops.attention.buffers import write_gradients
from compat._ops.attention.cache import used_keys
from compat._ops.attention.decoding import Rotation, attention_with_cache
from compat._ops.attention.determinism import warn_unless_deterministic
from compat._ops.attention.dropout import drops_anything, random_state
from compat._ops.attention.lengths import checked_starts
from compat._ops.attention.parts import gradients, row_products
from compat.flash_attn._calls import attend, probabilities, unpacked
from compat.flash_attn._which_release import unless_release_2_will_do as __getattr__  # noqa: F401

__all__ = [  # noqa: F822
    "_flash_attn_backward",
    "_flash_attn_forward",
    "_flash_attn_varlen_backward",
    "_flash_attn_varlen_forward",
    "_wrapped_flash_attn_backward",
    "_wrapped_flash_attn_forward",
    "_wrapped_flash_attn_varlen_backward",
    "_wrapped_flash_attn_varlen_forward",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_unpadded_func",
    "flash_attn_unpadded_kvpacked_func",
    "flash_attn_unpadded_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Return the attention of a batch of queries over its keys.

    A sequence's last query has the place of its last key. A query that sees no key gives zeros.

    Args:
        q: `[batch, queries, heads, depth]`.
        k: `[batch, keys, key heads, depth]`. The key heads divide the heads.
        v: In the shape of `k`, though its depth may differ.
        dropout_p: The chance that a weight is dropped, which should be 0 in evaluation.
        softmax_scale: The factor of the dot products, which is `depth ** -0.5` by default.
        causal: Whether a query sees no key after its own place.
        window_size: How many keys a query sees before and after its own place. -1 sets no bound.
        softcap: If not 0, a scaled product `x` becomes `softcap * tanh(x / softcap)`.
        alibi_slopes: `[heads]` or `[batch, heads]`. A score falls by this for each place between
            its query and its key.
        deterministic: Whether the gradients must be the same bits on every run. On an accelerator
            this needs `torch.use_deterministic_algorithms(True)`, and warns once without it.
        return_attn_probs: Whether to return the log-sum-exp and `S_dmask` too.

    Returns:
        `[batch, queries, heads, value depth]`. With `return_attn_probs`, also each query's
        log-sum-exp as float32 `[batch, heads, queries]`, and `S_dmask`. That is empty, or with
        dropout an object that raises when it is used.
    """
    warn_unless_deterministic(deterministic, q)
    return attend(
        *(q, k, v, dropout_p, return_attn_probs),
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
    )


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_func` with keys and values in `kv[batch, keys, 2, key heads, depth]`."""
    k, v = unpacked("kv", kv, is_batched=True)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, *options, deterministic, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_func` on `qkv[batch, tokens, 3, heads, depth]`."""
    q, k, v = unpacked("qkv", qkv, is_batched=True)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, *options, deterministic, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor,
    max_seqlen_k: int | Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Run `flash_attn_func` on sequences of any lengths, which lie end to end.

    Args:
        q: `[queries, heads, depth]`.
        k: `[keys, key heads, depth]`, or with `block_table` `[pages, tokens, key heads, depth]`.
        v: In the shape of `k`, though its depth may differ.
        cu_seqlens_q: `[sequences + 1]`: 0, and then the running total of the sequences' queries.
        cu_seqlens_k: The same for their keys.
        max_seqlen_q: No sequence has more queries than this.
        max_seqlen_k: No sequence has more keys than this.
        block_table: `[sequences, pages]`, the pages that hold each sequence's keys and values.

    Returns:
        `[queries, heads, value depth]`. The log-sum-exp, if it is asked for, is `[heads, queries]`.
    """
    cu_seqlens_k = checked_starts("_k", cu_seqlens_k, max_seqlen_k)
    if block_table is not None:
        k, v, cu_seqlens_k = used_keys(k, v, cu_seqlens_k, None, None, block_table)
    warn_unless_deterministic(deterministic, q)
    return attend(
        *(q, k, v, dropout_p, return_attn_probs),
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        cu_seqlens_q=checked_starts("_q", cu_seqlens_q, max_seqlen_q),
        cu_seqlens_k=cu_seqlens_k,
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor,
    max_seqlen_k: int | Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_varlen_func` with keys and values in `kv[keys, 2, key heads, depth]`."""
    k, v = unpacked("kv", kv, is_batched=False)
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    arguments = *lengths, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_varlen_func(q, k, v, *arguments, deterministic, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int | Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_varlen_func` on `qkv[tokens, 3, heads, depth]`."""
    q, k, v = unpacked("qkv", qkv, is_batched=False)
    starts = checked_starts("", cu_seqlens, max_seqlen)
    lengths = starts, starts, max_seqlen, max_seqlen
    arguments = *lengths, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_varlen_func(q, k, v, *arguments, deterministic, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Append keys and values to a cache in place, and run `flash_attn_func` over all that it holds.

    Args:
        q: `[batch, queries, heads, depth]`.
        k_cache: `[rows, tokens, key heads, depth]`. With `block_table`, each row is a page.
        v_cache: In the shape of `k_cache`, though its depth may differ.
        k: `[batch, new tokens, key heads, depth]`, which is written after `cache_seqlens` tokens.
        v: The values that go with `k`.
        rotary_cos: `[positions, pairs]`. It rotates `k` from the position `cache_seqlens`, and `q`
            likewise. Without a causal mask or a window, every query has that first position.
        rotary_sin: The sines that go with `rotary_cos`.
        cache_seqlens: Where each sequence's tokens end before this call, as one number or
            `[batch]`. By default the cache is full. It is not updated.
        cache_batch_idx: `[batch]`, each sequence's row of the cache.
        cache_leftpad: `[batch]`, where each sequence's tokens start.
        block_table: `[batch, pages]`, each sequence's pages. A page may have any size.
        rotary_interleaved: Whether the two channels that rotate together are neighbours.
        num_splits: It tunes the original's kernel, and has no effect here.
        return_softmax_lse: Whether to return the log-sum-exp too.

    Returns:
        `[batch, queries, heads, value depth]`, and if asked for float32 `[batch, heads, queries]`.

    Raises:
        ValueError: If a token, a row or a page lies outside the cache, which is then unchanged.
    """
    out, lse = attention_with_cache(
        *(q, k_cache, v_cache, k, v, Rotation(rotary_cos, rotary_sin, rotary_interleaved)),
        cache_seqlens=cache_seqlens,
        cache_batch_idx=cache_batch_idx,
        cache_leftpad=cache_leftpad,
        pages=block_table,
        pages_name="block_table",
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        with_lse=return_softmax_lse,
    )
    return (out, lse) if return_softmax_lse else out


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Any, Tensor]:
    """Return `flash_attn_func`'s result, its log-sum-exp, `S_dmask` and `rng_state`.

    With dropout, `rng_state` is the random generator's state, which the backward pass needs.
    """
    state = _state_before(q, dropout_p)
    window = window_size_left, window_size_right
    options = dropout_p, softmax_scale, causal, window, softcap, alibi_slopes
    out, lse, _ = flash_attn_func(q, k, v, *options, return_attn_probs=True)
    return out, lse, probabilities(q, dropout_p, return_softmax), state


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, Tensor, Any, Tensor]:
    """Return what `_flash_attn_forward` does, for the arguments of `flash_attn_varlen_func`.

    Of each sequence's keys, only those from `leftpad_k` to `seqused_k` are used.
    """
    if any(table is not None for table in (block_table, leftpad_k, seqused_k)):
        k, v, cu_seqlens_k = used_keys(k, v, cu_seqlens_k, seqused_k, leftpad_k, block_table)
    state = _state_before(q, dropout_p)
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    window = window_size_left, window_size_right
    arguments = *lengths, dropout_p, softmax_scale, causal, window, softcap, alibi_slopes
    out, lse, _ = flash_attn_varlen_func(q, k, v, *arguments, return_attn_probs=True)
    return out, lse, probabilities(q, dropout_p, return_softmax), state


def _state_before(q: Tensor, dropout: float) -> Tensor:
    return random_state(q.device) if drops_anything(dropout) else q.new_zeros(2).long()


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    """Write the gradients of `q`, `k` and `v` into `dq`, `dk` and `dv`, given `dout`.

    `out` and `softmax_lse` may come from attention over more keys than these, as in a ring.

    Returns:
        Each query's dot product of `dout` and `out`, in the shape of `softmax_lse`.

    Raises:
        TypeError: If `dq`, `dk` or `dv` is float32, with which ring attention would go wrong.
    """
    warn_unless_deterministic(deterministic, q)
    found = gradients(
        *(dout, q, k, v, out, softmax_lse, dropout_p, rng_state),
        scale=softmax_scale,
        causal=causal,
        window=(window_size_left, window_size_right),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
    )
    write_gradients((dq, dk, dv), found)
    return row_products(dout, out)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """Do what `_flash_attn_backward` does, for the arguments of `flash_attn_varlen_func`."""
    warn_unless_deterministic(deterministic, q)
    found = gradients(
        *(dout, q, k, v, out, softmax_lse, dropout_p, rng_state),
        scale=softmax_scale,
        causal=causal,
        window=(window_size_left, window_size_right),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        cu_seqlens_q=checked_starts("_q", cu_seqlens_q, max_seqlen_q),
        cu_seqlens_k=checked_starts("_k", cu_seqlens_k, max_seqlen_k),
    )
    write_gradients((dq, dk, dv), found)
    return row_products(dout, out)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
