"""How `DotProductAttention` reads its tensors: fused inputs, masks, running totals and a cache."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.named_tuples import replaced
from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import (
    check_broadcasts,
    check_floating,
    check_same_device,
    check_shape,
    check_tensor,
)
from compat._ops.attention import cache_steps
from compat._ops.attention import sequence_tables as tables
from compat._ops.attention.lengths import starts_of, table_of
from compat.transformer_engine.pytorch.attention._settings import Policies, TensorOrPair, Visibility

_THREE_WAYS = (
    "give tensors as query_layer, key_layer and value_layer, or as query_layer and kv_layer, "
    "or as qkv_layer alone"
)


class Side(NamedTuple):
    """Where the sequences of the queries, or of the keys, lie. `None` means no such limit."""

    bounds: Tensor | None = None  # Of the rows that packed sequences have.
    lengths: Tensor | None = None  # How many of its rows each sequence uses.
    real: Tensor | None = None  # `[batch, tokens]`, if there is padding within those lengths.


class Operands(NamedTuple):
    """The tensors of one call, with any batch axis first, and their sequences."""

    q: Tensor
    k: Tensor
    v: Tensor
    queries: Side
    keys: Side
    mask: Tensor | None = None  # `True` where a key is seen.

    def visible(self, seen: Visibility) -> dict[str, Any]:
        """Return the arguments of `attention` that say which keys a query sees."""
        return {
            "window": seen.window,
            "bottom_right": seen.bottom_right,
            "cu_seqlens_q": self.queries.bounds,
            "cu_seqlens_k": self.keys.bounds,
            "seqused_q": self.queries.lengths,
            "seqused_k": self.keys.lengths,
            "mask": self.mask,
        }


def apart(
    q: Tensor | None,
    k: Tensor | None,
    v: Tensor | None,
    qkv: Tensor | None,
    kv: Tensor | None,
    axis: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, keys and values, whichever of the three ways they were given in."""
    if qkv is not None and all(x is None for x in (q, k, v, kv)):
        q, k, v = _unbind("qkv_layer", qkv, 3, axis)
    elif kv is not None and all(x is None for x in (k, v, qkv)):
        k, v = _unbind("kv_layer", kv, 2, axis)
    elif qkv is not None or kv is not None:
        raise ValueError(_THREE_WAYS)
    if q is None or k is None or v is None:
        raise ValueError(_THREE_WAYS)
    return q, k, v


def _unbind(name: str, fused: Tensor, count: int, axis: int) -> tuple[Tensor, ...]:
    check_choice("qkv_interleave_dim", axis, (-3, -2))
    check_floating(name, fused)
    if fused.dim() < 4 or fused.shape[axis] != count:
        raise ValueError(
            f"{name} must have size {count} along qkv_interleave_dim {axis}, and one axis more "
            f"than qkv_format, but is {list(fused.shape)}"
        )
    return fused.unbind(axis)


def with_packing(
    operands: Operands,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_kv: Tensor | None,
    cu_seqlens_q_padded: Tensor | None,
    cu_seqlens_kv_padded: Tensor | None,
) -> Operands:
    """Return packed operands with their sequences."""
    queries = packed_side("_q", operands.q, cu_seqlens_q, cu_seqlens_q_padded)
    keys = packed_side("_kv", operands.k, cu_seqlens_kv, cu_seqlens_kv_padded)
    assert queries.bounds is not None
    assert keys.bounds is not None
    check_shape("cu_seqlens_kv", keys.bounds, queries.bounds.shape[0])
    return Operands(operands.q, operands.k, operands.v, queries, keys)


def by_policy(operands: Operands, policies: Policies | None) -> list[Operands]:
    """Return the operands once for each policy, with the other sequences' queries out of use."""
    if policies is None:
        return [operands]
    bounds, lengths, _ = operands.queries
    assert bounds is not None
    lengths = tables.lengths_of(bounds) if lengths is None else lengths
    chosen = [policy["sequence_ids"] for policy in policies]
    parts = tables.lengths_by_part("the policies' sequence_ids", lengths, chosen)
    return [replaced(operands, queries=Side(bounds, part)) for part in parts]


def packed_side(
    side: str, x: Tensor, bounds: Tensor | None, padded: Tensor | None, ranks: int = 1
) -> Side:
    """Return the sequences of packed `x`, from `cu_seqlens<side>` and its padded twin.

    If several `ranks` share the tokens, these are the whole sequences.
    """
    name, rows = f"cu_seqlens{side}", x.shape[0] * ranks
    if bounds is None:
        raise ValueError(f"{name} must be given when qkv_format is 'thd'")
    padded = None if padded is bounds else padded
    bounds = tables.checked_bounds(side, bounds, x)
    if padded is None:
        is_full = tables.fills(name, bounds, rows)
        return Side(bounds, None if is_full else tables.lengths_of(bounds))
    padded = tables.checked_bounds(f"{side}_padded", padded, x, bounds.shape[0] - 1)
    tables.fills(f"{name}_padded", padded, rows)
    tables.check_lengths_fit(name, bounds, padded)
    return Side(padded, tables.lengths_of(bounds))


def with_padding(
    operands: Operands,
    mask: TensorOrPair | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_kv: Tensor | None,
    is_cross: bool,
) -> Operands:
    """Return batched operands with their padding, from the running totals or else the mask."""
    query_mask: object
    key_mask: object
    if isinstance(mask, (tuple, list)) and len(mask) == 2:
        query_mask, key_mask = mask
    elif is_cross and mask is not None and (cu_seqlens_q is None or cu_seqlens_kv is None):
        raise ValueError(
            "cross attention with padding needs attention_mask to be a pair, for the queries and "
            "for the keys"
        )
    else:
        query_mask = key_mask = mask
    if cu_seqlens_kv is None and key_mask is None and not is_cross:
        cu_seqlens_kv = cu_seqlens_q
    q, k, v = operands.q, operands.k, operands.v
    queries = _padded_side("_q", q, cu_seqlens_q, query_mask)
    keys = _padded_side("_kv", k, cu_seqlens_kv, key_mask)
    # A mask hides scores, but lets NaN through from the padding's own values.
    q = tables.zero_unless(queries.real, q)
    k, v = tables.zero_unless(keys.real, k), tables.zero_unless(keys.real, v)
    return Operands(q, k, v, queries, keys, None if keys.real is None else keys.real[:, None, None])


def _padded_side(side: str, x: Tensor, bounds: Tensor | None, mask: Any) -> Side:
    name, (batch, tokens) = f"cu_seqlens{side}", x.shape[:2]
    if bounds is not None:
        bounds = tables.checked_bounds(side, bounds, x, batch)
        tables.check_lengths_fit(name, bounds, tokens)
        return Side(lengths=tables.lengths_of(bounds))
    if mask is None:
        raise ValueError(f"an attn_mask_type with padding needs attention_mask or {name}")
    _check_mask(mask, x)
    fits = 2 <= mask.dim() <= 4 and mask.shape[0] == batch and mask.shape[-1] == tokens
    if not fits or any(size != 1 for size in mask.shape[1:-1]):
        raise ValueError(
            f"attention_mask for padding must have shape [{batch}, 1, 1, {tokens}], not "
            f"{list(mask.shape)}; any other mask needs attn_mask_type='arbitrary'"
        )
    return Side(None, *tables.unpadded(mask))


def with_mask(operands: Operands, mask: Any) -> Operands:
    """Return batched operands under an arbitrary mask, which is `True` where a key is hidden."""
    _check_mask(mask, operands.q)
    batch, queries, heads, _ = operands.q.shape
    check_broadcasts("attention_mask", mask, (batch, heads, queries, operands.k.shape[1]))
    return Operands(operands.q, operands.k, operands.v, Side(), Side(), tables.inverted(mask))


def _check_mask(mask: Any, x: Tensor) -> None:
    check_tensor("attention_mask", mask)
    if mask.dtype != torch.bool:
        raise TypeError(
            f"attention_mask must have dtype bool, and be True where hidden, not {mask.dtype}"
        )
    check_same_device(tokens=x, attention_mask=mask)


def from_cache(
    q: Tensor,
    caches: tuple[Tensor, Tensor],
    page_table: Tensor | None,
    new: list[int],
    whole: list[int],
    is_biased: bool,
) -> Operands:
    """Return each sequence's `new` queries, with its `whole` length of cached keys and values.

    If the call `is_biased`, the keys end with the longest sequence, as the bias must.
    """
    batch, is_packed = len(new), q.dim() == 3
    # Sequences of unequal lengths are laid end to end, which only whole rows allow without a copy.
    takes_whole_rows = page_table is None and not is_biased and (is_packed or len(set(whole)) > 1)
    tokens = caches[0].shape[1] if takes_whole_rows else max(whole, default=0)
    k, v = (cache_steps.leading_tokens(cache, page_table, batch, tokens) for cache in caches)

    def unless_full(lengths: list[int], rows: Tensor) -> Tensor | None:
        return None if sum(lengths) == rows.shape[:-2].numel() else table_of(lengths, q.device)

    of_queries, of_keys = unless_full(new, q), unless_full(whole, k)
    if not is_packed:
        return Operands(q, k, v, Side(lengths=of_queries), Side(lengths=of_keys))
    queries = Side(starts_of(new, q.device), of_queries)
    keys = Side(starts_of([tokens] * batch, q.device), of_keys)
    return Operands(q, k.flatten(0, 1), v.flatten(0, 1), queries, keys)
