"""Attention, tile by tile, as `torch.library` ops that keep only each query's log-sum-exp."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import working_dtype
from compat.backends._shared.attention.call import BACKWARD_FIELDS, Call
from compat.backends._shared.attention.methods import Method, Plain, Results, Three
from compat.backends._shared.attention.tiles import Tile, cover_each_once, tiles_of

# A backend adds its fused kernel under a name, since an op takes no function.
FUSED_METHODS: dict[str, Callable[[Call, torch.dtype], Method]] = {}


def attention(*args: Any, fused: str = "", dtype: torch.dtype | None = None) -> tuple[Tensor, Any]:
    """Run the kernel of `attention` on its arguments.

    Args:
        *args: The kernel's arguments.
        fused: The name of a method to use wherever the call does not need `Plain`.
        dtype: The dtype in which that method works, if it is not the working one.
    """
    call, with_lse = Call(*args[:-1]), args[-1]
    seed = torch.randint(2**62, (), device=call.q.device) if call.dropout else None
    out, lse = _forward(*call, with_lse, seed, *_choice(call, fused, dtype))
    return out.to(call.q.dtype), lse if with_lse else None


def attention_backward(*args: Any, fused: str = "", dtype: torch.dtype | None = None) -> Three:
    """Run the kernel of `attention_backward` on its arguments, with `attention`'s options."""
    call, (grad, out, lse) = Call(*args[:BACKWARD_FIELDS]), args[BACKWARD_FIELDS:]
    settings = None, *_choice(call, fused, dtype), False, False
    grad_q, grad_k, grad_v, _, _ = _backward(*call, out, lse, grad, None, *settings)
    return grad_q, grad_k, grad_v


def needs_scores(call: Call) -> bool:
    """Tell whether a call has a cap or dropout, or a bias or slopes that need gradients."""
    learns = [table is not None and table.requires_grad for table in (call.bias, call.alibi_slopes)]
    return bool(call.softcap or call.dropout) or (torch.is_grad_enabled() and any(learns))


def _choice(call: Call, fused: str, dtype: torch.dtype | None) -> tuple[str, torch.dtype]:
    if needs_scores(call):
        return "", working_dtype(call.q.dtype)
    return fused, dtype or working_dtype(call.q.dtype)


def _unfilled_results(q: Tensor, v: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    batch, queries, heads, _ = q.shape
    out = q.new_empty((batch, queries, heads, v.shape[3]), dtype=dtype)
    return out, q.new_empty((batch, heads, queries), dtype=working_dtype(dtype))


def _save(
    ctx: Any,
    result: tuple[Tensor, Tensor],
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
    alibi_slopes: Tensor | None,
    softcap: float,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout: float,
    with_lse: bool,
    seed: Tensor | None,
    fused: str,
    dtype: torch.dtype,
) -> None:
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    ctx.save_for_backward(q, k, v, *lengths, alibi_slopes, bias, mask, *result, seed)
    ctx.band, ctx.method = (scale, left, right, bottom_right), (fused, dtype)
    ctx.softcap, ctx.dropout, ctx.with_lse = softcap, dropout, with_lse


def _derive(
    ctx: Any, grad_out: Tensor, grad_lse: Tensor, needs_alibi_slopes: bool, needs_bias: bool
) -> Gradients:
    q, k, v, *tables, bias, mask, out, lse, seed = ctx.saved_tensors
    call = q, k, v, *ctx.band, *tables, ctx.softcap, bias, mask, ctx.dropout
    results = out, lse, grad_out, grad_lse if ctx.with_lse else None
    grads = _backward(*call, *results, seed, *ctx.method, needs_alibi_slopes, needs_bias)
    return dict(zip(("q", "k", "v", "alibi_slopes", "bias"), grads, strict=True))


@library_op("tiled_attention", fake=_unfilled_results, save=_save, backward=_derive)
def _forward(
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
    alibi_slopes: Tensor | None,
    softcap: float,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout: float,
    with_lse: bool,
    seed: Tensor | None,
    fused: str,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """The result stays in `dtype`, since backward would take its rounding into every gradient."""
    tables = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, alibi_slopes
    call = Call(q, k, v, scale, left, right, bottom_right, *tables, softcap, bias, mask, dropout)
    method = FUSED_METHODS[fused](call, dtype) if fused else Plain(call, seed)
    tiles = list(tiles_of(call, method.size))
    is_covered = cover_each_once(tiles, call)
    if is_covered and len(tiles) == 1:
        out, lse = method.forward(tiles[0], *_parts_of(tiles[0], q, k, v))
        return _joined(out, q), _joined(lse, q).mT.contiguous()

    out, lse = _unfilled_results(q, v, dtype)
    if not is_covered:
        out.zero_()
        lse.fill_(-math.inf)
    for tile in tiles:
        out_of_tile, lse_of_tile = method.forward(tile, *_parts_of(tile, q, k, v))
        tile.of_queries(out).copy_(out_of_tile)
        tile.of_queries(lse.mT).copy_(lse_of_tile)
    return out, lse


def _parts_of(tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> Three:
    return tile.of_queries(q), tile.of_keys(k), tile.of_keys(v)


def _joined(of_only_tile: Tensor, like: Tensor) -> Tensor:
    """Return a tile's result as a contiguous `[batch, tokens, heads, ...]`."""
    rows_first = of_only_tile.transpose(1, 2).contiguous()
    return rows_first.view(*like.shape[:2], *rows_first.shape[2:]).detach()


def _unfilled_gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    alibi_slopes: Tensor | None,
    bias: Tensor | None,
    learns_slopes: bool,
    learns_bias: bool,
) -> tuple[Tensor, ...]:
    learnt = q, k, v, alibi_slopes if learns_slopes else None, bias if learns_bias else None
    return tuple(q.new_empty(0) if x is None else x.new_empty(x.shape) for x in learnt)


@library_op("tiled_attention_backward", fake=_unfilled_gradients)
def _backward(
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
    alibi_slopes: Tensor | None,
    softcap: float,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout: float,
    out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
    grad_lse: Tensor | None,
    seed: Tensor | None,
    fused: str,
    dtype: torch.dtype,
    learns_slopes: bool,
    learns_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    def zeros(like: Tensor) -> Tensor:
        return like.new_zeros(like.shape, dtype=working_dtype(q.dtype))

    tables = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, alibi_slopes
    call = Call(q, k, v, scale, left, right, bottom_right, *tables, softcap, bias, mask, dropout)
    learnt = alibi_slopes if learns_slopes else None, bias if learns_bias else None
    of_tables = [None if table is None else zeros(table) for table in learnt]
    method = FUSED_METHODS[fused](call, dtype) if fused else Plain(call, seed, *of_tables)
    # Against this, each weight of a query that saw nothing comes to 0.
    lse = lse.masked_fill(lse.isinf(), torch.finfo(lse.dtype).max)

    def shares_of(tile: Tile) -> Three:
        rows = [tile.of_queries(x) for x in (out, lse.mT, grad_out)]
        results = Results(
            *rows, grad_lse=None if grad_lse is None else tile.of_queries(grad_lse.mT)
        )
        return method.backward(tile, *_parts_of(tile, q, k, v), results)

    tiles = list(tiles_of(call, method.size))
    is_covered = cover_each_once(tiles, call)
    if is_covered and len(tiles) == 1:
        grads = list(map(_joined, shares_of(tiles[0]), (q, k, v)))
    else:
        grads = [x.new_empty(x.shape) if is_covered else zeros(x) for x in (q, k, v)]
        take = Tensor.copy_ if is_covered else Tensor.add_
        for tile in tiles:
            for part, share in zip(_parts_of(tile, *grads), shares_of(tile), strict=True):
                take(part, share)
    grad_q, grad_k, grad_v, grad_slopes, grad_bias = (
        q.new_empty(0) if grad is None or x is None else grad.to(x.dtype)
        for grad, x in zip([*grads, *of_tables], [q, k, v, *learnt], strict=True)
    )
    return grad_q, grad_k, grad_v, grad_slopes, grad_bias
