"""Attention as `torch.library` ops, which keep each query's log-sum-exp and never its weights.

An op reads the sequence lengths as it runs, so one compiled graph serves any of them.
"""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import working_dtype
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import ENGINES, STATE_ON_THE_HOST, Results, Three


def attention(
    engine: str, dtype: torch.dtype, call: Call, with_lse: bool
) -> tuple[Tensor, Tensor | None]:
    """Run an engine, which works in `dtype`, as the kernel of `attention`."""
    # Drawn out here, it also keeps a compiler from merging two calls that look alike. After
    # `transfer_to_npu`, `torch.randint` is a wrapper that would break the graph.
    seed = torch.ops.aten.randint(2**62, [2], device=call.q.device) if call.dropout else None
    out, lse, _ = _forward(*call, with_lse, seed, engine, dtype)
    return out.to(call.q.dtype), lse if with_lse else None


def attention_backward(
    engine: str, dtype: torch.dtype, call: Call, grad: Tensor, out: Tensor, lse: Tensor
) -> Three:
    """Run an engine, which works in `dtype`, as the kernel of `attention_backward`."""
    grads = _backward(*call, out, lse, grad, None, None, engine, dtype, False, False)
    return grads[:3]


def _unfilled_results(
    q: Tensor, v: Tensor, dropout: float, engine: str, dtype: torch.dtype
) -> Three:
    batch, queries, heads, _ = q.shape
    out = q.new_empty((batch, queries, heads, v.shape[3]), dtype=dtype)
    lse = q.new_empty((batch, heads, queries), dtype=working_dtype(dtype))
    if dropout and engine in STATE_ON_THE_HOST:
        return out, lse, torch.empty(STATE_ON_THE_HOST[engine], dtype=torch.int64, device="cpu")
    return out, lse, q.new_empty(2 if dropout else 0, dtype=torch.int64)


def _save(
    ctx: Any,
    result: Three,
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
    engine: str,
    dtype: torch.dtype,
) -> None:
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    ctx.save_for_backward(q, k, v, *lengths, alibi_slopes, bias, mask, *result)
    ctx.band, ctx.engine = (scale, left, right, bottom_right), (engine, dtype)
    ctx.softcap, ctx.dropout, ctx.with_lse = softcap, dropout, with_lse


def _derive(
    ctx: Any,
    grad_out: Tensor,
    grad_lse: Tensor,
    grad_state: Tensor,
    needs_alibi_slopes: bool,
    needs_bias: bool,
) -> Gradients:
    q, k, v, *tables, bias, mask, out, lse, state = ctx.saved_tensors
    call = q, k, v, *ctx.band, *tables, ctx.softcap, bias, mask, ctx.dropout
    results = out, lse, grad_out, grad_lse if ctx.with_lse else None, state if ctx.dropout else None
    args: tuple[Any, ...] = *call, *results, *ctx.engine, needs_alibi_slopes, needs_bias
    grads = _backward(*args)
    return dict(zip(("q", "k", "v", "alibi_slopes", "bias"), grads, strict=True))


@library_op(
    "attention", fake=_unfilled_results, save=_save, backward=_derive, draws=True, multiplies=True
)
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
    engine: str,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result stays in `dtype`, since backward would take its rounding into every gradient."""
    tables = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, alibi_slopes
    call = Call(q, k, v, scale, left, right, bottom_right, *tables, softcap, bias, mask, dropout)
    out, lse, state = ENGINES[engine](call, dtype).forward(seed, with_lse)
    state = state if dropout and state is not None else q.new_empty(0, dtype=torch.int64)
    return _own(out), _own(lse), state


def _own(result: Tensor) -> Tensor:
    """Return a contiguous tensor that autograd does not know as a view, and so lets be changed."""
    return result.contiguous().detach()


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


@library_op("attention_backward", fake=_unfilled_gradients, multiplies=True)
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
    state: Tensor | None,
    engine: str,
    dtype: torch.dtype,
    learns_slopes: bool,
    learns_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    tables = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, alibi_slopes
    call = Call(q, k, v, scale, left, right, bottom_right, *tables, softcap, bias, mask, dropout)
    learnt = alibi_slopes if learns_slopes else None, bias if learns_bias else None
    sums = [
        None if table is None else table.new_zeros(table.shape, dtype=working_dtype(dtype))
        for table in learnt
    ]
    # Against this, each weight of a query that saw nothing comes to 0.
    largest = torch.finfo(lse.dtype).max
    results = Results(out, lse.nan_to_num(torch.nan, largest, largest), grad_out, grad_lse)
    grads = ENGINES[engine](call, dtype).backward(results, state, *sums)
    grad_q, grad_k, grad_v, grad_slopes, grad_bias = (
        q.new_empty(0) if grad is None or x is None else _own(grad.to(x.dtype))
        for grad, x in zip([*grads, *sums], [q, k, v, *learnt], strict=True)
    )
    return grad_q, grad_k, grad_v, grad_slopes, grad_bias
