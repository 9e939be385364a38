"""Cuts a large attention call down to some sequences, heads and queries, for the self-check."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.attention.sequences import Sequences, Side, sequences_of
from compat.dispatch._checking import parts
from compat.dispatch._checking.parts import Whole
from compat.dispatch._contract import contract_of


class _Part(Whole):
    """Some heads of some sequences. `rows` are the chosen queries of a sequence that is alone."""

    def __init__(
        self,
        budgets: float,
        sequences: Sequences,
        chosen: list[int],
        heads: Tensor,
        key_heads: Tensor,
        rows: Tensor | None,
    ) -> None:
        super().__init__(budgets)
        queries, keys = sequences.queries, sequences.keys
        members = torch.tensor(chosen)
        batch, query_rows, key_rows = members, rows, None
        if sequences.is_packed:
            batch, key_rows = torch.tensor([0]), _rows_of(keys, chosen)
            query_rows = _rows_of(queries, chosen)[slice(None) if rows is None else rows]
        self._places = {
            "q": (batch, query_rows, heads),
            "k": (batch, key_rows, key_heads),
            "v": (batch, key_rows, key_heads),
            "seqused_q": (members,),
            "seqused_k": (members,),
            "alibi_slopes": (members, heads),
            "bias": (members, heads, rows),
            "mask": (members, heads, rows),
            "lse": (batch, heads, query_rows),
        }
        self._tables = {
            f"cu_seqlens_{name}": [0, *accumulate(side.slots[place] for place in chosen)]
            for name, side in (("q", queries), ("k", keys))
        }
        if rows is not None:
            self._tables |= {"cu_seqlens_q": [0, len(rows)], "seqused_q": [len(rows)]}

    def of_input(self, place: int, tensor: Tensor) -> Tensor:
        name = contract_of("attention").names[place]
        if name in self._tables:
            return torch.tensor(self._tables[name], dtype=tensor.dtype)
        return self._select(name, tensor)

    def of_outputs(self, result: Any, args: Sequence[Any], is_whole: bool) -> dict[str, Tensor]:
        out, lse = result
        if is_whole:
            q, _, v = args[:3]
            # To select past a tensor's end may kill the device.
            if out.shape != (*q.shape[:3], v.shape[3]):
                raise ValueError(f"output 0 has the shape {list(out.shape)}")
            if lse is not None and lse.mT.shape != q.shape[:3]:
                raise ValueError(f"output 1 has the shape {list(lse.shape)}")
            out, lse = self._select("q", out), None if lse is None else self._select("lse", lse)
        return {"output 0": out} if lse is None else {"output 0": out, "output 1": lse}

    def _select(self, name: str, tensor: Tensor) -> Tensor:
        for axis, places in enumerate(self._places[name]):
            if places is not None and tensor.shape[axis] > 1:  # One place is for all of them.
                tensor = tensor.index_select(axis, places.to(tensor.device))
        return tensor


def _rows_of(side: Side, chosen: list[int]) -> Tensor:
    return torch.cat([torch.arange(side.starts[place], side.starts[place + 1]) for place in chosen])


def choose_part(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    left: int,
    right: int,
    bottom_right: bool,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    alibi_slopes: Tensor | None,
    seed: int,
) -> Whole:
    """Halve the sequences and the heads, and then the queries, until the call fits its budget."""
    sequences = sequences_of(q, k, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k)
    queries, keys = sequences.queries, sequences.keys
    pairs = [rows * seen for rows, seen in zip(queries.lengths, keys.lengths, strict=True)]
    depths, group = q.shape[3] + v.shape[3], q.shape[2] // k.shape[2]
    generator = torch.Generator().manual_seed(seed)

    def budgets(chosen: Sequence[int], heads: int, share_of_rows: float = 1) -> float:
        rows = sum(share_of_rows * queries.slots[place] + keys.slots[place] for place in chosen)
        products = share_of_rows * sum(pairs[place] for place in chosen)
        return heads * depths * max(rows / parts.VALUES, products / parts.PRODUCTS)

    chosen = [place for place, count in enumerate(pairs) if count]
    if (whole := budgets(range(len(pairs)), q.shape[2])) <= 1 or not chosen:
        return Whole(whole)
    largest = max(chosen, key=pairs.__getitem__)
    key_heads, in_group = k.shape[2], group
    while budgets(chosen, key_heads * in_group) > 1 and max(len(chosen), key_heads, in_group) > 1:
        if len(chosen) > max(key_heads, in_group):
            others = parts.spread(len(chosen) // 2, len(chosen), generator)[1:].tolist()
            chosen = sorted({largest, *(chosen[place] for place in others)})
        elif key_heads > in_group:
            key_heads //= 2
        else:
            in_group //= 2

    length = count = queries.lengths[largest]
    while budgets(chosen, key_heads * in_group, count / length) > 1 and count > 1:
        count //= 2
    rows = None
    if count < length and (left >= 0 or right >= 0 or alibi_slopes is not None):
        # Only the queries at the aligned end keep their places among the keys.
        rows = torch.arange(count) + (length - count if bottom_right else 0)
    elif count < length:
        rows = parts.spread(count, length, generator)

    of_keys = parts.spread(key_heads, k.shape[2], generator)
    of_queries = (of_keys[:, None] * group + parts.spread(in_group, group, generator)).flatten()
    needed = budgets(chosen, len(of_queries), count / length)
    return _Part(needed, sequences, chosen, of_queries, of_keys, rows)
