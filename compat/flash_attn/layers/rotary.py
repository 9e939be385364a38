"""Rotary position embedding, from tables with a row for each position and a column for each pair.

As in the original, autograd does not see the writes of the forms that work in place. For gradients,
use what they return.
"""

import torch
from torch import Tensor, nn

from compat._ops._checks.tensors import check_floats
from compat._ops.attention import positions
from compat._ops.attention.joined import split_qkv
from compat._ops.transformer.rotary import angle_table, inverse_frequencies
from compat.flash_attn.ops.triton.rotary import apply_rotary

__all__ = [
    "RotaryEmbedding",
    "apply_rotary",
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
    "apply_rotary_emb_torch",
    "rotate_half",
]


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Turn each pair (a, b) of the last axis into (-b, a)."""
    return positions.quarter_turn(x, interleaved)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """Rotate `x[batch, tokens, heads, depth]` by tables `[tokens, pairs]`, or one for each batch.

    The result has the widest dtype of the three.
    """
    wide = x.to(torch.promote_types(x.dtype, cos.dtype))
    return positions.rotate_by_pairs(wide, cos, sin, interleaved)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotate the first channels of each token by its position, and pass the others through.

    Args:
        x: `[batch, tokens, heads, depth]`, or `[tokens, heads, depth]` with `cu_seqlens`.
        cos: `[positions, pairs]`.
        sin: A table of the same shape.
        interleaved: Whether a pair's channels are neighbours, or else `pairs` apart.
        inplace: Whether to write the result over `x`.
        seqlen_offsets: The position of each sequence's first token, as one number or `[batch]`.
        cu_seqlens: For packed sequences, 0 and the running totals of their lengths.
        max_seqlen: No packed sequence is longer than this.

    Returns:
        A tensor of `x`'s shape and dtype.
    """
    return apply_rotary(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved, inplace)


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Rotate the queries and the keys in `qkv` in place, as `apply_rotary_emb` does.

    Args:
        qkv: `[batch, tokens, 3, heads, depth]`, or `[batch, tokens, all heads, depth]` with the
            heads of the queries, the keys and the values in that order.
        cos_k: The keys' own cosines, for XPos.
        sin_k: The keys' own sines.
        num_heads_q: How many of all the heads are the queries'.
    """
    q, k, v = split_qkv(qkv, num_heads_q)
    key_tables = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    q = positions.rotate_from(q, cos, sin, interleaved, seqlen_offsets)
    k = positions.rotate_from(k, *key_tables, interleaved, seqlen_offsets)
    return positions.in_place_of(qkv, torch.cat([q, k, v], 2).view(qkv.shape))


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """Rotate the keys in `kv[batch, tokens, 2, heads, depth]` in place."""
    check_floats("kv", kv, "batch", "tokens", 2, "heads", "depth")
    k, v = kv.unbind(2)
    k = positions.rotate_from(k, cos, sin, interleaved, seqlen_offsets)
    return positions.in_place_of(kv, torch.stack([k, v], 2))


class RotaryEmbedding(nn.Module):
    """Rotates queries and keys by their positions, with tables that it makes and keeps.

    Args:
        dim: How many channels of each head are rotated.
        base: Pair `i` turns by `base ** (-2 * i / dim)` radians for each position.
        interleaved: Whether a pair's channels are neighbours, or else `dim / 2` apart.
        scale_base: If it is given, scores also decay with distance, as in XPos.
        device: The device of its buffers, which are not in its `state_dict`.
    """

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.base = dim, float(base)
        self.interleaved, self.scale_base = interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        scale = None if scale_base is None else positions.decay_rates(dim).to(self.inv_freq.device)
        self.register_buffer("scale", scale, persistent=False)
        # Subclasses use these names, and those of the two private methods.
        self._seq_len_cached = 0
        self._cos_cached: Tensor | None = None
        self._sin_cached: Tensor | None = None
        self._cos_k_cached: Tensor | None = None
        self._sin_k_cached: Tensor | None = None

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return inverse_frequencies(self.dim, self.base).to(device or torch.get_default_device())

    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        kept = self._cos_cached
        is_long_enough = kept is not None and seqlen <= self._seq_len_cached
        if kept is not None and is_long_enough and (kept.device, kept.dtype) == (device, dtype):
            return
        self._seq_len_cached = seqlen
        with torch.inference_mode(False):  # Training may follow.
            # A model that was cast to 16 bits has rounded its buffers.
            is_exact = self.inv_freq.dtype == torch.float32
            frequencies = self.inv_freq if is_exact else self._compute_inv_freq(device)
            angles = angle_table(frequencies.to(device), seqlen, 0, 1)
            tables = torch.stack([angles.cos(), angles.sin()])
            if self.scale_base is not None:
                rates = positions.decay_rates(self.dim).to(angles.device)
                decays = positions.decays(rates, seqlen, self.scale_base)
                self._cos_k_cached, self._sin_k_cached = (tables / decays).to(dtype)
                tables = tables * decays
            self._cos_cached, self._sin_cached = tables.to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Rotate in place, and return `qkv`, or the queries and `kv`.

        Args:
            qkv: As `apply_rotary_emb_qkv_` takes it, or with `kv` `[batch, tokens, heads, depth]`.
            kv: `[batch, tokens, 2, key heads, depth]`.
            seqlen_offset: The position of each sequence's first token, as one number or `[batch]`.
            max_seqlen: How many positions the tables need. Give it if the offsets are a tensor.
            num_heads_q: How many of the heads are the queries', if `qkv` has 4 axes and all three.
        """
        if max_seqlen is None and not isinstance(seqlen_offset, Tensor):
            max_seqlen = qkv.shape[1] + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        cos, sin = self._cos_cached, self._sin_cached
        if cos is None or sin is None:
            raise ValueError("the first call needs max_seqlen, since seqlen_offset is a tensor")
        cos_k = cos if self._cos_k_cached is None else self._cos_k_cached
        sin_k = sin if self._sin_k_cached is None else self._sin_k_cached
        if kv is None:
            tables = cos, sin, cos_k, sin_k
            return apply_rotary_emb_qkv_(qkv, *tables, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, cos, sin, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, cos_k, sin_k, self.interleaved, seqlen_offset)
