"""The attention functions as layers, whose dropout acts only in training."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from compat.flash_attn import flash_attn_interface as functions

__all__ = ["FlashCrossAttention", "FlashSelfAttention"]


class _Attention(nn.Module):
    alibi_slopes: Tensor | None

    def __init__(
        self,
        causal: bool,
        softmax_scale: float | None,
        dropout: float,
        window_size: Sequence[int],
        alibi_slopes: Tensor | None,
        deterministic: bool,
    ) -> None:
        super().__init__()
        self.causal, self.softmax_scale, self.drop = causal, softmax_scale, nn.Dropout(dropout)
        self.window_size, self.deterministic = window_size, deterministic
        self.register_buffer("alibi_slopes", alibi_slopes, persistent=False)

    def _options(self, causal: bool | None) -> dict[str, Any]:
        return {
            "dropout_p": self.drop.p if self.training else 0.0,
            "softmax_scale": self.softmax_scale,
            "causal": self.causal if causal is None else causal,
            "window_size": self.window_size,
            "alibi_slopes": self.alibi_slopes,
            "deterministic": self.deterministic,
        }


class FlashSelfAttention(_Attention):
    """Runs `flash_attn_qkvpacked_func`, or its `varlen` form, with these options."""

    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        window_size: Sequence[int] = (-1, -1),
        alibi_slopes: Tensor | None = None,
        deterministic: bool = False,
    ) -> None:
        options = window_size, alibi_slopes, deterministic
        super().__init__(causal, softmax_scale, attention_dropout, *options)

    def forward(
        self,
        qkv: Tensor,
        causal: bool | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
    ) -> Any:
        """Attend within `qkv[batch, tokens, 3, heads, depth]`, or packed without the first axis."""
        options = self._options(causal)
        if cu_seqlens is None:
            return functions.flash_attn_qkvpacked_func(qkv, **options)
        if max_seqlen is None:
            raise ValueError("cu_seqlens needs max_seqlen")
        return functions.flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, max_seqlen, **options)


class FlashCrossAttention(_Attention):
    """Runs `flash_attn_kvpacked_func`, or its `varlen` form, with these options."""

    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        alibi_slopes: Tensor | None = None,
        window_size: Sequence[int] = (-1, -1),
        deterministic: bool = False,
    ) -> None:
        options = window_size, alibi_slopes, deterministic
        super().__init__(causal, softmax_scale, attention_dropout, *options)

    def forward(
        self,
        q: Tensor,
        kv: Tensor,
        causal: bool | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
        cu_seqlens_k: Tensor | None = None,
        max_seqlen_k: int | None = None,
    ) -> Any:
        """Attend from `q[batch, queries, heads, depth]` to `kv[batch, keys, 2, heads, depth]`.

        With `cu_seqlens` and the three arguments after it, both are packed, without the first axis.
        """
        options = self._options(causal)
        if cu_seqlens is None:
            return functions.flash_attn_kvpacked_func(q, kv, **options)
        if cu_seqlens_k is None or max_seqlen is None or max_seqlen_k is None:
            raise ValueError("cu_seqlens needs max_seqlen, cu_seqlens_k and max_seqlen_k")
        lengths = cu_seqlens, cu_seqlens_k, max_seqlen, max_seqlen_k
        return functions.flash_attn_varlen_kvpacked_func(q, kv, *lengths, **options)
