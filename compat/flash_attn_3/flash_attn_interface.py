"""The attention functions of flash_attn's release 3, on any device.

The arguments that release 2 also has mean what they do in `compat.flash_attn`. FP8 and
`attention_chunk` raise. `num_splits`, `pack_gqa`, `sm_margin` and `scheduler_metadata` tune the
original's kernels, and have no effect.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._ops.attention.buffers import write_gradients, write_into
from compat._ops.attention.decoding import Rotation, attention_with_cache
from compat._ops.attention.determinism import warn_unless_deterministic
from compat._ops.attention.dot_product import attention, attention_backward
from compat._ops.attention.joined import split_qkv
from compat._ops.attention.lengths import checked_starts
from compat._ops.attention.parts import merged, row_products
from compat._ops.attention.scores import with_value_scores

__all__ = [
    "_flash_attn_backward",
    "_flash_attn_forward",
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Return the attention of `q[batch, queries, heads, depth]` over its keys.

    Args:
        qv: `[batch, queries, heads, value depth]`, whose dot products with the values are added to
            those of `q` with the keys. The default scale then counts both depths.
        return_attn_probs: Whether to return the log-sum-exp `[batch, heads, queries]` too.
    """
    _refuse(attention_chunk, q_descale, k_descale, v_descale)
    warn_unless_deterministic(deterministic, q)
    out, lse = attention(
        *with_value_scores(q, k, v, qv),
        *(softmax_scale, causal, window_size),
        softcap=softcap,
        with_lse=return_attn_probs,
    )
    return (out, lse) if return_attn_probs else out


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_func` on `qkv[batch, tokens, 3, heads, depth]`.

    With `num_heads_q`, `qkv` may be `[batch, tokens, all heads, depth]`, which has so many heads of
    queries, and then those of the keys and of the values.
    """
    q, k, v = split_qkv(qkv, num_heads_q)
    warn_unless_deterministic(deterministic, qkv)
    options = None, q_descale, k_descale, v_descale, window_size, attention_chunk, softcap
    return flash_attn_func(
        q, k, v, softmax_scale, causal, *options, return_attn_probs=return_attn_probs
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor,
    max_seqlen_k: int | Tensor,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Run `flash_attn_func` on sequences that lie end to end, as `[tokens, heads, depth]`.

    Args:
        seqused_q: `[sequences]`, how many of each one's queries are in use. The rest give zeros.
        seqused_k: The same for the keys.
    """
    _refuse(attention_chunk, q_descale, k_descale, v_descale)
    warn_unless_deterministic(deterministic, q)
    out, lse = attention(
        *with_value_scores(q, k, v, qv),
        *(softmax_scale, causal, window_size),
        **_lengths(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_q, seqused_k),
        softcap=softcap,
        with_lse=return_attn_probs,
    )
    return (out, lse) if return_attn_probs else out


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Append keys and values to a cache in place, and run `flash_attn_func` over all that it holds.

    Args:
        page_table: Release 2's `block_table`.
        cu_seqlens_q: With it, `q` and the result are packed, as `[queries, heads, depth]`.
        cu_seqlens_k_new: With it, `k` and `v` are packed likewise.
        rotary_seqlens: `[batch]`, each sequence's first position, if that is not `cache_seqlens`.
        return_softmax_lse: Whether to return the log-sum-exp too, and then two empty tensors in
            place of the original's work space.
    """
    _refuse(attention_chunk, q_descale, k_descale, v_descale)
    if cu_seqlens_q is not None:
        cu_seqlens_q = checked_starts("_q", cu_seqlens_q, max_seqlen_q)
    rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens)
    out, lse = attention_with_cache(
        *(q, k_cache, v_cache, k, v, rotation),
        cache_seqlens=cache_seqlens,
        cache_batch_idx=cache_batch_idx,
        cache_leftpad=cache_leftpad,
        pages=page_table,
        pages_name="page_table",
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k_new=cu_seqlens_k_new,
        qv=qv,
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        with_lse=return_softmax_lse,
    )
    return (out, lse, lse.new_empty(0), lse.new_empty(0)) if return_softmax_lse else out


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return attention over all keys, and its log-sum-exp, from attention over each part of them.

    Args:
        out_partial: `[parts, batch, queries, heads, depth]`.
        lse_partial: `[parts, batch, queries, heads]`.
        out: A tensor to write the result into.
        out_dtype: The result's dtype, which is that of `out_partial` by default.
    """
    whole, lse = merged(out_partial, lse_partial)
    return write_into("out", out, whole.to(out_dtype or out_partial.dtype)), lse


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    qv: Tensor | None,
    out: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    cu_seqlens_k_new: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    max_seqlen_q: int | None,
    max_seqlen_k: int | None,
    page_table: Tensor | None,
    kv_batch_idx: Tensor | None,
    leftpad_k: Tensor | None,
    rotary_cos: Tensor | None,
    rotary_sin: Tensor | None,
    seqlens_rotary: Tensor | None,
    q_descale: Tensor | None,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the result of any of the functions above, its log-sum-exp, and two empty tensors.

    The arguments of a cache cannot go with `cu_seqlens_k` or `seqused_q`.
    """
    _refuse(attention_chunk, q_descale, k_descale, v_descale)
    of_a_cache = k_new, v_new, page_table, kv_batch_idx, leftpad_k, rotary_cos, rotary_sin
    has_only_packed_queries = cu_seqlens_q is not None and cu_seqlens_k is None
    if has_only_packed_queries or any(each is not None for each in of_a_cache):
        if cu_seqlens_k is not None or seqused_q is not None:
            raise NotImplementedError(
                "compat takes neither cu_seqlens_k nor seqused_q with a cache"
            )
        result, lse, *_ = flash_attn_with_kvcache(
            *(q, k, v, k_new, v_new, qv, rotary_cos, rotary_sin, seqused_k, kv_batch_idx),
            *(leftpad_k, page_table, cu_seqlens_q, cu_seqlens_k_new, max_seqlen_q, seqlens_rotary),
            softmax_scale=softmax_scale,
            causal=causal,
            window_size=window_size,
            softcap=softcap,
            rotary_interleaved=rotary_interleaved,
            return_softmax_lse=True,
        )
    else:
        lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_q, seqused_k
        result, lse = attention(
            *with_value_scores(q, k, v, qv),
            *(softmax_scale, causal, window_size),
            **_lengths(*lengths),
            softcap=softcap,
            with_lse=True,
        )
    return write_into("out", out, result), lse, lse.new_empty(0), lse.new_empty(0)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    sequed_q: Tensor | None,
    sequed_k: Tensor | None,
    max_seqlen_q: int | None,
    max_seqlen_k: int | None,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    deterministic: bool = False,
    sm_margin: int = 0,
) -> tuple[Tensor, ...]:
    """Return the gradients of `q`, `k` and `v`, and each query's dot product of `dout` and `out`.

    The gradients go into `dq`, `dk` and `dv`, if those are given. `sequed` means `seqused`.
    """
    warn_unless_deterministic(deterministic, q)
    found = attention_backward(
        *(dout, q, k, v, out, softmax_lse, softmax_scale, causal, window_size),
        **_lengths(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, sequed_q, sequed_k),
        softcap=softcap,
    )
    return *write_gradients((dq, dk, dv), found), row_products(dout, out)


def _lengths(
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int | Tensor | None,
    max_seqlen_k: int | Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
) -> dict[str, Any]:
    if cu_seqlens_q is not None:
        cu_seqlens_q = checked_starts("_q", cu_seqlens_q, max_seqlen_q, seqused_q)
    if cu_seqlens_k is not None:
        cu_seqlens_k = checked_starts("_k", cu_seqlens_k, max_seqlen_k, seqused_k)
    return {
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "seqused_q": seqused_q,
        "seqused_k": seqused_k,
    }


def _refuse(attention_chunk: int, *descales: Tensor | None) -> None:
    if attention_chunk:
        raise NotImplementedError("compat does not offer flash_attn's attention_chunk")
    if any(each is not None for each in descales):
        raise NotImplementedError(
            "compat has no attention in FP8, so it takes no q_descale, k_descale or v_descale"
        )
