"""Attention as torch_npu's `npu_fusion_attention` states it: its layouts, bias and statistics."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.exporting import unflattened
from compat._base.precision import widen
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_floating, check_floats
from compat._ops.attention.dot_product import attention
from compat._ops.attention.lengths import table_of
from compat._ops.attention.sparse_modes import Lengths, Sparsity, sight_of

_LAYOUTS = "BSH", "SBH", "BSND", "BNSD", "TND"
_LANES = 8  # A row's maximum and sum each fill a block of 32 bytes.
_ALIBI_ROWS = 1024


class FusionCall(NamedTuple):
    """The arguments that `npu_fusion_attention` and its gradient share."""

    query: Tensor
    key: Tensor
    value: Tensor
    pse: Tensor | None
    sink: Tensor | None
    head_num: int
    input_layout: str
    scale: float
    keep_prob: float
    sparsity: Sparsity
    actual_seq_qlen: Sequence[int] | None
    actual_seq_kvlen: Sequence[int] | None
    softmax_layout: str


def fusion_attention(call: FusionCall) -> tuple[Tensor, Tensor, Tensor, int]:
    """Return the result in the query's layout, its two statistics, and the number of scores.

    The first statistic is the log-sum-exp and the second is 1. They give the same weights as the
    maximum and the sum that they stand for.
    """
    layout = _Layout(call)
    out, lse = _attend(call, layout)
    largest = layout.in_lanes(lse.detach().float().clamp(min=torch.finfo(torch.float32).min))
    scores = call.head_num * sum(queries * keys for queries, keys in layout.lengths)
    return layout.as_given(out), largest, torch.ones_like(largest), scores


def fusion_attention_gradients(
    call: FusionCall, dy: Tensor, out: Tensor, softmax_max: Tensor, softmax_sum: Tensor
) -> list[Tensor]:
    """Return the gradients of the query, key, value, pse and sink. An absent one's is empty.

    The last three arguments may come from attention over more keys, as in ring attention.
    """
    if call.keep_prob != 1:
        raise NotImplementedError(
            "compat's npu_fusion_attention_grad cannot repeat dropout; let autograd differentiate "
            "npu_fusion_attention"
        )
    layout = _Layout(call)
    whole_lse = layout.from_lanes("softmax_max", softmax_max)
    whole_lse = whole_lse + layout.from_lanes("softmax_sum", softmax_sum).log()
    dy, out = (widen(layout.like_the_result(*each)) for each in (("dy", dy), ("attention_in", out)))
    with torch.inference_mode(False), torch.enable_grad():
        given = zip(call._fields, call[:5], strict=False)
        leaves: dict[str, Any] = {
            name: x.detach().clone().requires_grad_() for name, x in given if isinstance(x, Tensor)
        }
        own, lse = _attend(call._replace(**leaves), layout)
        # These keys have this share of each query's weights.
        share = (lse.detach() - whole_lse).exp().nan_to_num(0.0, 0.0).mT[..., None]
        of_lse = (share * dy * (own.detach() - out)).sum(-1).mT
        grads = (share * dy).to(own.dtype), of_lse.to(lse.dtype)
        found = dict(
            zip(leaves, torch.autograd.grad((own, lse), list(leaves.values()), grads), strict=True)
        )
    return [found.get(name, call.query.new_empty(0)) for name in call._fields[:5]]


class _Layout:
    """Moves a call's tensors to and from `[batch, tokens, heads, depth]`, or its packed form."""

    def __init__(self, call: FusionCall) -> None:
        self.name = str(call.input_layout).upper()
        check_choice("input_layout", self.name, _LAYOUTS)
        self.is_packed = self.name == "TND"
        check_choice("softmax_layout", call.softmax_layout, ["", "TND"][: 1 + self.is_packed])
        self.has_heads_inside = call.softmax_layout == "TND"
        self.heads = whole_number("head_num", call.head_num)
        query = self._by_heads("query", call.query, self.heads)
        if query.shape[-2] != self.heads or query.shape[-1] == 0:
            raise ValueError(f"query is {list(call.query.shape)}, which is not {self.heads} heads")
        check_floats("key", call.key, *self.name)
        self.key_heads = call.key.shape[-1] // query.shape[-1]  # Only where H holds the heads.
        _, key, value = self.inputs(call)
        self.result_shape = *query.shape[:-1], value.shape[-1]
        self.ends = _checked_ends(call, self.is_packed)
        self.lengths: Lengths = [(query.shape[1], key.shape[1])] * len(query)
        if self.is_packed:
            sizes = [[end - start for start, end in pairwise(ends)] for ends in self.ends]
            self.lengths = list(zip(*sizes, strict=True))

    def inputs(self, call: FusionCall) -> tuple[Tensor, Tensor, Tensor]:
        key = self._by_heads("key", call.key, self.key_heads)
        value = self._by_heads("value", call.value, self.key_heads)
        return self._by_heads("query", call.query, self.heads), key, value

    def like_the_result(self, name: str, x: Tensor) -> Tensor:
        x = self._by_heads(name, x, self.heads)
        check_floats(f"{name}, by its heads,", x, *self.result_shape)
        return x.detach()

    def as_given(self, out: Tensor) -> Tensor:
        out = self._swapped(out)
        return (out.flatten(2) if "H" in self.name else out).contiguous()

    def in_lanes(self, rows: Tensor) -> Tensor:
        """Lay out a number for each of `[batch, heads, queries]` as the vendor's kernel does."""
        if self.is_packed and self.has_heads_inside:
            rows = rows.T
        elif self.is_packed:  # Each sequence has its heads outermost, whatever the shape says.
            parts = rows.tensor_split(self.ends[0][1:], 1)
            rows = torch.cat([part.flatten() for part in parts]).view(-1, self.heads)
        return rows[..., None].expand(*rows.shape, _LANES).contiguous()

    def from_lanes(self, name: str, lanes: Tensor) -> Tensor:
        """Undo `in_lanes`."""
        *batch, queries, heads, _ = self.result_shape
        if not self.is_packed:
            check_floats(name, lanes, *batch, heads, queries, _LANES)
            return lanes.detach()[..., 0]
        check_floats(name, lanes, queries, heads, _LANES)
        rows = lanes.detach()[..., 0]
        if self.has_heads_inside:
            return rows.T
        parts = rows.tensor_split(self.ends[0][1:])
        return torch.cat([part.reshape(heads, len(part)) for part in parts], 1)

    def _by_heads(self, name: str, x: Tensor, heads: int) -> Tensor:
        check_floats(name, x, *self.name)
        if "H" in self.name:
            if heads == 0 or x.shape[2] % heads:
                raise ValueError(f"{name}'s {x.shape[2]} channels do not make {heads} whole heads")
            x = unflattened(x, 2, (heads, x.shape[2] // heads))
        return self._swapped(x)

    def _swapped(self, x: Tensor) -> Tensor:
        if self.name == "SBH":
            return x.transpose(0, 1)
        return x.transpose(1, 2) if self.name == "BNSD" else x


def _checked_ends(call: FusionCall, is_packed: bool) -> list[list[int]]:
    """Return 0 and each packed sequence's end, for the queries and for the keys."""
    lists = {"actual_seq_qlen": call.actual_seq_qlen, "actual_seq_kvlen": call.actual_seq_kvlen}
    ends = [
        [0, *[whole_number(f"an end in {name}", end, 0) for end in (() if each is None else each)]]
        for name, each in lists.items()
    ]
    if is_packed != all(len(each) > 1 for each in ends):
        raise ValueError("the layout TND, and no other, takes actual_seq_qlen and actual_seq_kvlen")
    if not is_packed:
        return []
    if len(ends[0]) != len(ends[1]):
        raise ValueError("actual_seq_qlen and actual_seq_kvlen must list as many sequences")
    while len(ends[0]) > 2 and ends[0][-1] == ends[1][-1] == 0:  # These sequences are left out.
        ends = [each[:-1] for each in ends]
    for name, each, rows in zip(lists, ends, (len(call.query), len(call.key)), strict=True):
        if sorted(each) != each or each[-1] > rows:
            raise ValueError(f"{name} must hold running totals up to {rows}, not {each[1:]}")
    return ends


def _attend(call: FusionCall, layout: _Layout) -> tuple[Tensor, Tensor]:
    """Return the result and the log-sum-exp, as `attention` lays them out."""
    if not 0 < call.keep_prob <= 1:
        raise ValueError(f"keep_prob must be over 0 and at most 1, not {call.keep_prob}")
    q, k, v = layout.inputs(call)
    sight = sight_of(call.sparsity, layout.lengths, layout.is_packed)
    with torch.autocast(q.device.type, enabled=False):
        out, lse = attention(
            q,
            k,
            v,
            call.scale,
            window=sight.window,
            bottom_right=sight.bottom_right,
            bias=None if call.pse is None else _bias(call.pse, layout) * call.scale,
            mask=sight.mask,
            dropout=1 - call.keep_prob,
            sinks=call.sink,
            with_lse=True,
            **_tables(layout, q, k),
        )
    if sight.averages and sight.mask is not None and call.sink is None and k.shape[1] > 0:
        is_blind = sight.mask.any(-1, keepdim=True).logical_not()
        means = v.mean(1, keepdim=True).repeat_interleave(q.shape[2] // v.shape[2], 2)
        out = torch.where(is_blind[(None,) * (4 - is_blind.dim())].transpose(1, 2), means, out)
    return out, lse


def _tables(layout: _Layout, q: Tensor, k: Tensor) -> dict[str, Any]:
    """Return `attention`'s keywords for packed sequences, whose rows may pass the last one."""
    tables = {}
    for side, ends, x in zip("qk", layout.ends, (q, k), strict=False):
        tables[f"cu_seqlens_{side}"] = starts = table_of(ends, x.device)
        if ends[-1] < len(x):
            tables[f"seqused_{side}"] = starts[1:] - starts[:-1]
    return tables


def _bias(pse: Tensor, layout: _Layout) -> Tensor:
    """Return the pse in at least float32. ALiBi's last 1,024 rows stand for all of its rows."""
    check_floating("pse", pse)
    if pse.dim() != 4:
        raise ValueError(
            f"pse must have shape [batch, heads, queries, keys], not {list(pse.shape)}"
        )
    queries = max((queries for queries, _ in layout.lengths), default=0)
    if not layout.is_packed and (pse.shape[2] != _ALIBI_ROWS or queries <= _ALIBI_ROWS):
        return widen(pse)
    is_square = all(queries == keys for queries, keys in layout.lengths)
    if pse.shape[2] != _ALIBI_ROWS or pse.shape[3] < queries or not is_square:
        raise ValueError(
            f"this pse must be ALiBi's last {_ALIBI_ROWS} rows, for sequences with as many keys as "
            f"queries, but is {list(pse.shape)}"
        )
    places = torch.arange(queries, device=pse.device)
    distances = (places[:, None] - places).clamp(min=0)
    return widen(pse[:, :, -1]).flip(-1)[..., distances]
