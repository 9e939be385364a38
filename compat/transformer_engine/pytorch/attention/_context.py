"""What the settings of context parallelism mean, and how a call's tokens are shared."""

from typing import Any

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.attention import sequence_tables as tables
from compat._ops.attention.context_parallel import Ranks
from compat._ops.attention.shares import Shares
from compat._ops.transformer.collectives import group_size
from compat.transformer_engine.pytorch.attention._operands import packed_side


def ranks_of(cp_group: Any, cp_comm_type: str) -> Ranks:
    """Return the ranks that `cp_group` and `cp_comm_type` name."""
    if cp_group is None:
        return Ranks()
    check_choice("cp_comm_type", cp_comm_type, ("p2p", "all_gather", "a2a", "a2a+p2p"))
    given = cp_group if isinstance(cp_group, list) else [cp_group]
    groups = [None if group is None or group_size(group) == 1 else group for group in given]
    if all(group is None for group in groups):
        return Ranks()
    if len(groups) != (2 if cp_comm_type == "a2a+p2p" else 1):
        raise ValueError(
            "cp_group must be a list of two groups for cp_comm_type='a2a+p2p', and one group for "
            f"the others, but cp_comm_type={cp_comm_type!r} has {len(groups)}"
        )
    if cp_comm_type == "a2a+p2p":
        return Ranks(of_heads=groups[0], of_keys=groups[1])
    if cp_comm_type == "a2a":
        return Ranks(of_heads=groups[0])
    return Ranks(of_keys=groups[0], gathers=cp_comm_type == "all_gather")


def shares_of(
    side: str, x: Tensor, bounds: Tensor | None, padded: Tensor | None, ranks: int, balanced: bool
) -> Shares:
    """Return how the tokens are shared of which `x` has this rank's, with any batch axis first.

    If they are packed, `cu_seqlens<side>` and its padded twin describe the whole sequences.
    """
    if x.dim() == 4:
        if not balanced:
            raise ValueError("NO_LOAD_BALANCE needs qkv_format='thd'")
        return Shares((x.shape[1] * ranks,), (x.shape[1] * ranks,), ranks)
    slots = packed_side(side, x, bounds, padded, ranks).bounds
    assert slots is not None
    assert bounds is not None
    sizes, lengths = (tuple(tables.host_lengths(table)) for table in (slots, bounds))
    if not balanced:  # Spare rows at the end of all the tokens are shared like any others.
        sizes = (*sizes[:-1], len(x) * ranks - sum(sizes[:-1]))[: len(lengths)]
    return Shares(sizes, lengths, ranks, balanced)
