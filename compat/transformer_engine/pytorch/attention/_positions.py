"""Rotary embedding of tokens that are packed with padding, or that follow those in a cache."""

from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops.attention import sequence_tables as tables
from compat._ops.attention.shares import Shares, positions_on
from compat._ops.transformer.rotary import rotate_by_angles
from compat.transformer_engine.pytorch.attention._operands import packed_side
from compat.transformer_engine.pytorch.attention.inference import InferenceParams


def rotate_packed(
    side: str,
    x: Tensor,
    freqs: Tensor,
    interleaved: bool,
    bounds: Tensor | None,
    padded: Tensor | None,
) -> Tensor:
    """Rotate `[tokens, heads, depth]`, whose sequences `cu_seqlens<side>` and its twin give."""
    slots = packed_side(side, x, bounds, padded).bounds
    assert bounds is not None
    assert slots is not None
    positions = tables.packed_positions(slots, bounds, None, x.shape[0])
    return _rotate(x, freqs, interleaved, positions, tables.longest(bounds))


@hidden_from_dynamo  # It reads the lengths on the host.
def rotate_share(x: Tensor, freqs: Tensor, interleaved: bool, shares: Shares, rank: int) -> Tensor:
    """Rotate one rank's `[tokens, heads, depth]`, of packed sequences that several ranks share."""
    positions = positions_on(shares, rank, len(x), x.device)
    return _rotate(x, freqs, interleaved, positions, max(shares.lengths, default=0))


@hidden_from_dynamo  # It checks each step's lengths on the host.
def rotate_after_cache(
    x: Tensor, freqs: Tensor, interleaved: bool, qkv_format: str, cache: InferenceParams
) -> Tensor:
    """Rotate a step's tokens, which go on from where their sequences stand in the cache."""
    cache._check_step(x.transpose(0, 1) if qkv_format == "sbhd" else x)
    bounds, firsts = cache.cu_seqlens_q, cache.get_seqlens_pre_step()
    if qkv_format == "thd":
        positions = tables.packed_positions(bounds, bounds, firsts, x.shape[0])
    elif qkv_format == "bshd":
        positions = tables.batched_positions(bounds, firsts, x.shape[0], x.shape[1])
    else:
        positions = tables.batched_positions(bounds, firsts, x.shape[1], x.shape[0]).T
    return _rotate(x, freqs, interleaved, positions, tables.longest(cache.cu_seqlens_kv))


def _rotate(x: Tensor, freqs: Tensor, interleaved: bool, positions: Tensor, longest: int) -> Tensor:
    """Rotate each token for its position, in sequences of at most `longest` tokens."""
    check_floats("rotary_pos_emb", freqs, "positions", 1, 1, "width")
    check_same_device(hidden_states=x, rotary_pos_emb=freqs)
    if len(freqs) < max(longest, 1):
        raise ValueError(f"rotary_pos_emb has {len(freqs)} positions, but a sequence has {longest}")
    return rotate_by_angles(x, freqs[:, 0][positions.long()], interleaved)
