"""Release 1's functions, whose causal mask is aligned to the top left."""

from typing import Any

from torch import Tensor

from compat._ops.attention.determinism import warn_unless_deterministic
from compat._ops.attention.lengths import checked_starts
from compat.flash_attn._calls import attend, unpacked


def flash_attn_unpadded_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
    return_attn_probs: bool = False,
    deterministic: bool = False,
) -> Any:
    """Run `flash_attn_varlen_func` as release 1 did, with its causal mask at the top left.

    With `return_attn_probs`, the log-sum-exp is release 2's `[heads, queries]`.
    """
    warn_unless_deterministic(deterministic, q)
    return attend(
        *(q, k, v, dropout_p, return_attn_probs),
        scale=softmax_scale,
        causal=causal,
        bottom_right=False,
        cu_seqlens_q=checked_starts("_q", cu_seqlens_q, max_seqlen_q),
        cu_seqlens_k=checked_starts("_k", cu_seqlens_k, max_seqlen_k),
    )


def flash_attn_unpadded_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
    return_attn_probs: bool = False,
    deterministic: bool = False,
) -> Any:
    """Run `flash_attn_unpadded_func` with keys and values in `kv[keys, 2, heads, depth]`."""
    k, v = unpacked("kv", kv, is_batched=False)
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    arguments = *lengths, dropout_p, softmax_scale, causal, return_attn_probs, deterministic
    return flash_attn_unpadded_func(q, k, v, *arguments)


def flash_attn_unpadded_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
    return_attn_probs: bool = False,
    deterministic: bool = False,
) -> Any:
    """Run `flash_attn_unpadded_func` on `qkv[tokens, 3, heads, depth]`."""
    q, k, v = unpacked("qkv", qkv, is_batched=False)
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    arguments = *lengths, dropout_p, softmax_scale, causal, return_attn_probs, deterministic
    return flash_attn_unpadded_func(q, k, v, *arguments)
