"""Release 1's layers of self-attention, which MIT's BEVFusion and InternVideo import."""

import torch
from torch import Tensor, nn

from compat._base.exporting import unflattened
from compat._ops.attention.padding import without_padding
from compat.flash_attn._release_1 import flash_attn_unpadded_qkvpacked_func as _attend_packed
from compat.flash_attn.bert_padding import pad_input
from compat.flash_attn.flash_attn_interface import flash_attn_qkvpacked_func

__all__ = ["FlashAttention", "FlashMHA"]


class FlashAttention(nn.Module):
    """Self-attention on a batch, a padded batch or packed sequences, with dropout in training."""

    def __init__(self, softmax_scale: float | None = None, attention_dropout: float = 0.0) -> None:
        super().__init__()
        self.softmax_scale, self.dropout_p = softmax_scale, attention_dropout

    def forward(
        self,
        qkv: Tensor,
        key_padding_mask: Tensor | None = None,
        causal: bool = False,
        cu_seqlens: Tensor | None = None,
        max_s: int | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, None]:
        """Return the attention within `qkv`, with zeros for padding, and `None`.

        Args:
            qkv: `[batch, tokens, 3, heads, depth]`, or with `cu_seqlens` without the first axis.
            key_padding_mask: `[batch, tokens]`, which is `False` for padding.
            causal: Whether a token sees none after it.
            cu_seqlens: For packed sequences, 0 and the running totals of their lengths.
            max_s: No packed sequence is longer than this.
            need_weights: It must be `False`.
        """
        if need_weights:
            raise NotImplementedError("FlashAttention cannot return its weights")
        options = self.dropout_p if self.training else 0.0, self.softmax_scale, causal
        if cu_seqlens is not None:
            if max_s is None or key_padding_mask is not None:
                raise ValueError("cu_seqlens needs max_s, and rules out key_padding_mask")
            return _attend_packed(qkv, cu_seqlens, max_s, *options), None
        if key_padding_mask is None:
            return flash_attn_qkvpacked_func(qkv, *options), None
        tokens, indices, starts, longest, _ = without_padding(qkv, key_padding_mask, None)
        out = _attend_packed(tokens, starts, longest, *options)
        return pad_input(out, indices, *key_padding_mask.shape), None


class FlashMHA(nn.Module):
    """`FlashAttention` between the linear layers `Wqkv` and `out_proj`, with the batch first."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        bias: bool = True,
        batch_first: bool = True,
        attention_dropout: float = 0.0,
        causal: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not batch_first:
            raise NotImplementedError("FlashMHA needs batch_first=True")
        if embed_dim % num_heads:
            raise ValueError(f"num_heads, {num_heads}, must divide embed_dim, {embed_dim}")
        self.embed_dim, self.num_heads, self.causal = embed_dim, num_heads, causal
        self.head_dim = embed_dim // num_heads
        self.Wqkv = nn.Linear(embed_dim, 3 * embed_dim, bias, device, dtype)
        self.inner_attn = FlashAttention(attention_dropout=attention_dropout)
        self.out_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)

    def forward(
        self, x: Tensor, key_padding_mask: Tensor | None = None, need_weights: bool = False
    ) -> tuple[Tensor, None]:
        """Return the self-attention of `x[batch, tokens, embed_dim]`, and `None`."""
        qkv = unflattened(self.Wqkv(x), 2, (3, self.num_heads, self.head_dim))
        out, _ = self.inner_attn(qkv, key_padding_mask, self.causal, need_weights=need_weights)
        return self.out_proj(out.flatten(2)), None
