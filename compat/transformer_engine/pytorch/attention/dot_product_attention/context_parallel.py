"""Functions that pad packed sequences for context parallelism, and pick a rank's tokens."""

from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice, whole_number
from compat._ops.attention import shares
from compat._ops.experts.padding import rounded_up
from compat._ops.transformer.collectives import group_size, rank_in
from compat.transformer_engine.pytorch.constants import CPLoadBalancingStrategy

__all__ = [
    "generate_positional_ids_for_cp",
    "get_batch_on_this_cp_rank",
    "get_thd_partitioned_indices",
    "pad_thd_sequences_for_cp",
]


def get_thd_partitioned_indices(
    cu_seqlens_padded: Tensor,
    total_tokens: int,
    cp_size: int,
    cp_rank: int,
    device: torch.device | str | None = None,
    load_balancing_strategy: CPLoadBalancingStrategy = CPLoadBalancingStrategy.DUAL_CHUNK_SWAP,
) -> Tensor:
    """Return the rows of packed tokens that one rank holds, as int32 `[total_tokens / cp_size]`.

    Args:
        cu_seqlens_padded: The running totals of the sequences' rows, which end at `total_tokens`.
        total_tokens: The tokens of all ranks together.
        cp_size: The number of ranks.
        cp_rank: The rank.
        device: Where the result goes, by default beside `cu_seqlens_padded`.
        load_balancing_strategy: How the tokens are shared.
    """
    ranks = whole_number("cp_size", cp_size)
    if not 0 <= cp_rank < ranks:
        raise ValueError(f"cp_rank must be from 0 to cp_size - 1, not {cp_rank} of {cp_size}")
    slots = tuple(shares.checked_lengths("cu_seqlens_padded", cu_seqlens_padded, total_tokens))
    balanced = load_balancing_strategy is not CPLoadBalancingStrategy.NO_LOAD_BALANCE
    place = cu_seqlens_padded.device if device is None else torch.device(device)
    own = range(cp_rank, cp_rank + 1)
    return shares.whole_rows(shares.Shares(slots, slots, ranks, balanced), own, place).int()


def pad_thd_sequences_for_cp(
    input_ids: Tensor,
    labels: Tensor,
    cu_seqlens: Tensor,
    divisibility_factor: int,
    padding_token_id: int = 0,
    padding_label_id: int = -100,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pad each packed sequence to a multiple of `divisibility_factor`, which is twice the ranks.

    `input_ids` and `labels` are `[tokens]` or `[1, tokens]`, and `cu_seqlens` has their sequences'
    running totals.

    Returns:
        The padded ids and labels, each `[rows]`, and the running totals of the sequences' rows.
    """
    lengths = shares.checked_lengths("cu_seqlens", cu_seqlens)
    slots = rounded_up(lengths, whole_number("divisibility_factor", divisibility_factor))
    return (
        shares.padded("input_ids", input_ids, lengths, slots, padding_token_id),
        shares.padded("labels", labels, lengths, slots, padding_label_id),
        cu_seqlens.new_tensor([0, *slots]).cumsum(0),
    )


def generate_positional_ids_for_cp(
    cu_seqlens: Tensor, divisibility_factor: int, dtype: torch.dtype = torch.long
) -> Tensor:
    """Return the positions `[rows]` of sequences padded as by `pad_thd_sequences_for_cp`.

    Each sequence counts from 0, on through its padding.
    """
    lengths = shares.checked_lengths("cu_seqlens", cu_seqlens)
    slots = rounded_up(lengths, whole_number("divisibility_factor", divisibility_factor))
    return shares.rows_in(((0, slot) for slot in slots), cu_seqlens.device).to(dtype)


def get_batch_on_this_cp_rank(
    cu_seqlens_padded: Tensor,
    input_ids_padded: Tensor | None,
    labels_padded: Tensor | None,
    position_ids_padded: Tensor | None,
    cp_group: Any = None,
    qvk_format: str = "thd",
    load_balancing_strategy: CPLoadBalancingStrategy = CPLoadBalancingStrategy.DUAL_CHUNK_SWAP,
) -> tuple[Tensor | None, ...]:
    """Return this rank's part of the padded ids, labels and positions of packed sequences.

    Each has its tokens along axis 1 if that has their number, and otherwise along axis 0. A
    `cp_group` of `None` means all processes.
    """
    check_choice("qvk_format", qvk_format, ("thd",))
    batch = input_ids_padded, labels_padded, position_ids_padded
    if group_size(cp_group) == 1:
        return batch
    total = sum(shares.checked_lengths("cu_seqlens_padded", cu_seqlens_padded))
    ranks = group_size(cp_group), rank_in(cp_group)
    rows = get_thd_partitioned_indices(
        cu_seqlens_padded, total, *ranks, load_balancing_strategy=load_balancing_strategy
    )
    return tuple(None if x is None else _own_rows(x, rows, total) for x in batch)


def _own_rows(x: Tensor, rows: Tensor, total: int) -> Tensor:
    if total not in x.shape[:2]:
        raise ValueError(f"a tensor of shape {list(x.shape)} does not have the {total:,} tokens")
    return x.index_select(1 if x.shape[1:2] == (total,) else 0, rows.to(x.device))
