"""Release 1's functions, whose causal mask is aligned to the top left."""

import dis
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

from torch import Tensor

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
    options = dropout_p, softmax_scale, causal, return_attn_probs
    return flash_attn_unpadded_func(q, k, v, *lengths, *options)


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
    options = dropout_p, softmax_scale, causal, return_attn_probs
    return flash_attn_unpadded_func(q, k, v, *lengths, *options)


def unless_release_2_will_do(name: str) -> Any:
    """Give one of these functions, as a module's `__getattr__`, to code that has no other way.

    Code that tries a name of release 1 and also has one of release 2 is asking which is installed.
    It must be told release 2, whose other functions and masks it would then get.
    """
    is_known = name.startswith("flash_attn_unpadded_") and name in globals()
    if is_known and not _is_a_probe(sys._getframe(1).f_code, name):
        return globals()[name]
    raise AttributeError(f"module 'flash_attn.flash_attn_interface' has no attribute {name!r}")


def is_written_for_release_1(names: Mapping[str, object]) -> bool:
    """Tell whether a module, given by its globals, has imported one of these functions."""
    ours = flash_attn_unpadded_func, flash_attn_unpadded_kvpacked_func
    ids = {*map(id, ours), id(flash_attn_unpadded_qkvpacked_func)}
    return not ids.isdisjoint(map(id, names.values()))


def _is_a_probe(code: CodeType, name: str) -> bool:
    """Tell whether code names this function and one of release 2, and can do without either."""
    texts = [each for each in code.co_consts if isinstance(each, str)]
    words = [*code.co_names, *texts]
    has_an_except = any(each.opname == "POP_EXCEPT" for each in dis.get_instructions(code))
    only_tries = name in texts or (name in code.co_names and has_an_except)
    return only_tries and any(word.startswith("flash_attn_varlen_") for word in words)
