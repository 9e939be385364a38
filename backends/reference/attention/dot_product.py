"""Scaled dot-product attention, one sequence and one block of its queries at a time."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.precision import AtLeastFloat32, widen, working_dtype
from compat._base.torch_private import Generator
from compat.backends._shared.attention.sequences import Side, sequences_of
from compat.backends._shared.recompute import recomputed
from compat.backends.reference import backend

_SCORES_IN_A_BLOCK = 2**22


@backend.kernel("attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    left: int,
    right: int,
    bottom_right: bool,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    alibi_slopes: AtLeastFloat32 | None,
    softcap: float,
    bias: AtLeastFloat32 | None,
    mask: Tensor | None,
    dropout: float,
    with_lse: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return `[batch, queries, heads, value depth]`, and if asked `[batch, heads, queries]`.

    Packed sequences are a batch of 1. A query sees from `left` keys before its own place to `right`
    keys after it, and -1 sets no bound. `alibi_slopes` has 2 axes, and `bias` and `mask` have 4.
    """
    sequences = sequences_of(q, k, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k)
    seed = int(torch.randint(2**62, (), device=q.device)) if dropout else 0
    attend = partial(_attend, scale, left, right, softcap, dropout)
    all_queries = _apart(widen(q), sequences.queries)
    all_keys, all_values = (_apart(widen(x), sequences.keys) for x in (k, v))

    # Each row ends with its log-sum-exp. This empty block keeps a result without keys in the graph.
    learnt = [widen(x).flatten()[:0].sum() for x in (q, k, v, alibi_slopes, bias) if x is not None]
    blocks = [torch.stack(learnt).sum().expand(q.shape[2], 0, v.shape[3] + 1)]
    for place, queries in enumerate(all_queries):
        keys, values, length = all_keys[place], all_values[place], queries.shape[1]
        shift = keys.shape[1] - length if bottom_right else 0
        step = max(_SCORES_IN_A_BLOCK // max(len(queries) * keys.shape[1], 1), 1)
        for start in range(0, length, step):
            rows = slice(start, min(start + step, length))
            seen = _keys_within_reach(rows, shift, left, right, keys.shape[1])
            slopes = None if alibi_slopes is None else _of_sequence(alibi_slopes, place)
            tables = _of_block(bias, place, rows, seen), _of_block(mask, place, rows, seen)
            block = queries[:, rows], keys[:, seen], values[:, seen], start + shift - seen.start
            blocks.append(attend(*block, slopes, *tables, seed + len(blocks)))
        blocks.append(_unused(blocks[0], sequences.queries.slots[place] - length))
    blocks.append(_unused(blocks[0], sequences.queries.rows - sequences.queries.starts[-1]))

    joined = torch.cat(blocks, 1).unflatten(1, q.shape[:2])
    out = joined[..., :-1].permute(1, 2, 0, 3).to(q.dtype).contiguous()
    return out, joined[..., -1].transpose(0, 1).contiguous() if with_lse else None


@recomputed
def _attend(
    scale: float,
    left: int,
    right: int,
    softcap: float,
    dropout: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    shift: int,
    slopes: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: int,
) -> Tensor:
    """Return `[heads, queries, value depth + 1]`. Query 0 stands at the place of key `shift`."""
    k, v = (x[:, None].expand(-1, len(q) // len(k), -1, -1).flatten(0, 1) for x in (k, v))
    places = torch.arange(q.shape[1], device=q.device)[:, None] + shift
    distances = torch.arange(k.shape[1], device=q.device) - places

    scores = scale * q @ k.mT
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if slopes is not None:
        scores = scores - slopes.to(q.dtype)[:, None, None] * distances.abs()
    if bias is not None:
        scores = scores + bias.to(q.dtype)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    if left >= 0:
        scores = scores.masked_fill(distances < -left, -math.inf)
    if right >= 0:
        scores = scores.masked_fill(distances > right, -math.inf)

    sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(sees_nothing, 0)
    weights = scores.softmax(-1).masked_fill(sees_nothing, 0)
    lse = scores.logsumexp(-1, keepdim=True).masked_fill(sees_nothing, -math.inf)
    if dropout:
        generator = Generator(q.device).manual_seed(seed)
        draws = torch.rand(weights.shape, generator=generator, dtype=torch.float32, device=q.device)
        weights = weights * (draws >= dropout) / (1 - dropout)
    return torch.cat([weights @ v, lse], -1)


def _apart(x: Tensor, side: Side) -> list[Tensor]:
    """Return the rows that each sequence uses, as `[heads, length, depth]`."""
    slots = x.flatten(0, 1).split([*side.slots, side.rows - side.starts[-1]])
    return [slots[place][:length].transpose(0, 1) for place, length in enumerate(side.lengths)]


def _keys_within_reach(rows: slice, shift: int, left: int, right: int, keys: int) -> slice:
    first = max(rows.start + shift - left, 0) if left >= 0 else 0
    end = min(rows.stop + shift + right, keys) if right >= 0 else keys
    return slice(first, max(first, end))


def _of_sequence(table: Tensor, place: int) -> Tensor:
    return table[place if len(table) > 1 else 0]


def _of_block(table: Tensor | None, place: int, rows: slice, keys: slice) -> Tensor | None:
    if table is None:
        return None
    table = _of_sequence(table, place)
    table = table if table.shape[1] == 1 else table[:, rows]
    return table if table.shape[2] == 1 else table[:, :, keys]


def _unused(like: Tensor, rows: int) -> Tensor:
    zeros = like.new_zeros(len(like), rows, like.shape[2] - 1)
    return pad(zeros, (0, 1), value=-math.inf)


@backend.kernel("attention_backward")
def attention_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    left: int,
    right: int,
    bottom_right: bool,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    alibi_slopes: AtLeastFloat32 | None,
    softcap: float,
    grad: Tensor,
    out: Tensor,
    lse: AtLeastFloat32,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `q`, `k` and `v`, where these keys are some of those behind `out`."""
    settings = scale, left, right, bottom_right, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    wide = working_dtype(q.dtype)
    with torch.inference_mode(False), torch.enable_grad():
        q, k, v = (x.to(wide, copy=True).requires_grad_() for x in (q, k, v))
        slopes = None if alibi_slopes is None else alibi_slopes.clone()
        own_out, own_lse = attention(q, k, v, *settings, slopes, softcap, None, None, 0, True)
        assert own_lse is not None
        # `out` is the mean of each part's own result, weighted by that part's share of the softmax.
        share = (own_lse.detach() - lse).exp().masked_fill(lse.isinf(), 0).mT[..., None]
        unused = share == 0  # Their rows may hold anything.
        grad_own = (widen(grad) * share).masked_fill(unused, 0)
        grad_lse = (grad_own * (own_out.detach() - widen(out))).masked_fill(unused, 0).sum(-1).mT
        grads = torch.autograd.grad([own_out, own_lse], [q, k, v], [grad_own, grad_lse])
    grad_q, grad_k, grad_v = (x.to(out.dtype) for x in grads)
    return grad_q, grad_k, grad_v
