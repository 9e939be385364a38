"""Scaled dot-product attention, on batched or packed sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._ops.attention import _inputs
from compat._ops.attention._check_part import choose_part
from compat._ops.attention._samples import BACKWARD_SAMPLES, SAMPLES
from compat._ops.attention._work import attention_backward_work, attention_work
from compat.backends._shared.attention.call import BACKWARD_FIELDS
from compat.dispatch import Form, Op

NO_WINDOW = (-1, -1)
_INPUTS = (
    "q[batch queries Heads Depth] k[batch keys KeyHeads Depth] v[batch keys KeyHeads ValueDepth] "
    "cu_seqlens_q[starts] cu_seqlens_k[starts] seqused_q[sequences] seqused_k[sequences] "
    "alibi_slopes[sequences Heads]"
)

_attention = Op[tuple[Tensor, Tensor | None]](
    "attention",
    Form(
        f"{_INPUTS} bias[...] mask[...] -> [batch queries Heads ValueDepth] [batch Heads queries]",
        choose_part=choose_part,
        chance="dropout",
    ),
)
_backward = Op[tuple[Tensor, Tensor, Tensor]](
    "attention_backward",
    Form(
        f"{_INPUTS} grad[batch queries Heads ValueDepth] out[batch queries Heads ValueDepth] "
        "lse[batch Heads queries] -> [batch queries Heads Depth] [batch keys KeyHeads Depth] "
        "[batch keys KeyHeads ValueDepth]",
        products="batch Heads queries keys Depth",
    ),
)


def _variant(cu_seqlens_q: Tensor | None) -> str:
    return "batched" if cu_seqlens_q is None else "packed"


@_attention.define(SAMPLES, variant=_variant, work=attention_work)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    causal: bool = False,
    window: Sequence[int] = NO_WINDOW,
    bottom_right: bool = True,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    softcap: float = 0.0,
    dropout: float = 0.0,
    sinks: Tensor | None = None,
    with_lse: bool = False,
) -> tuple[Tensor, Any]:
    """Return `softmax(scores) @ v`, and with `with_lse` the log-sum-exp of each query's scores.

    A score is `scale * q · k`, capped, plus ALiBi and the bias. A query that is not in use, or that
    sees no key, gives zeros and a log-sum-exp of minus infinity.

    Args:
        q: `[batch, queries, heads, depth]`, or `[queries, heads, depth]` if packed.
        k: The keys, in the same form. Their heads divide the queries', and neighbours share one.
        v: The values, in the keys' shape but for their depth.
        scale: The factor of the dot products, which is `depth ** -0.5` by default.
        causal: Whether a query sees no key after its own place.
        window: How many keys a query sees before and after its own place. -1 sets no bound.
        bottom_right: Whether a sequence's last query has the place of its last key. Otherwise its
            first query has that of its first key.
        cu_seqlens_q: For packed sequences, each one's first row of `q`, and then the last's end.
        cu_seqlens_k: The same for `k` and `v`.
        seqused_q: How many of each sequence's queries are in use, if some are padding. With it,
            packed rows may also go on past the last sequence.
        seqused_k: The same for the keys. Padding may hold anything.
        bias: Added to the scores. It broadcasts to `[sequences, heads, queries, keys]`, where a
            packed token has its place within its own sequence.
        mask: Of the same form, and `True` where a query may see a key.
        alibi_slopes: `[heads]` or `[sequences, heads]`. A score falls by this for each place
            between its query and its key.
        softcap: If not 0, a scaled product `x` becomes `softcap * tanh(x / softcap)`.
        dropout: The chance that a weight is dropped. The log-sum-exp does not depend on it.
        sinks: `[heads]`, each head's score for one more key, whose value is zero.
        with_lse: Whether to return the log-sum-exp, and not `None`.

    Returns:
        A tensor in the form of `q` with the values' depth, and the log-sum-exp in at least float32,
        as `[batch, heads, queries]` or if packed `[heads, queries]`. Both have gradients.
    """
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    others = *lengths, alibi_slopes, softcap, bias, mask, dropout
    call = _inputs.checked(q, k, v, scale, causal, window, bottom_right, *others)
    _inputs.check_sinks(call, sinks)
    out, lse = _attention.dispatch(*call, bool(with_lse) or sinks is not None)
    if sinks is not None and lse is not None:
        out, lse = _with_sinks(out, lse, sinks)
    if not with_lse:
        lse = None
    if cu_seqlens_q is not None:
        return out.squeeze(0), None if lse is None else lse.squeeze(0)
    return out, lse


def _with_sinks(out: Tensor, lse: Tensor, sinks: Tensor) -> tuple[Tensor, Tensor]:
    # With this floor, two minus infinities do not make NaN.
    sinks = sinks.to(lse.dtype).clamp(min=torch.finfo(lse.dtype).min)[:, None]
    share_of_keys = (lse - sinks).sigmoid()
    return (out * share_of_keys.transpose(-1, -2)[..., None]).to(out.dtype), torch.logaddexp(
        lse, sinks
    )


@_backward.define(BACKWARD_SAMPLES, variant=_variant, work=attention_backward_work)
def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    scale: float | None = None,
    causal: bool = False,
    window: Sequence[int] = NO_WINDOW,
    bottom_right: bool = True,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `q`, `k` and `v`, given that of `attention`'s result `out`.

    `out` and `lse` may come from attention over more keys than these, as in ring attention. The
    gradient of `q` is then these keys' share of it. An infinite `lse`, of either sign, marks a
    query that saw no key. The other arguments are `attention`'s, and the results have no gradients.
    """
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    others = *lengths, alibi_slopes, softcap
    call = _inputs.checked(q, k, v, scale, causal, window, bottom_right, *others)
    _inputs.check_results(q, v, grad, out, lse)
    is_packed = cu_seqlens_q is not None
    results = grad.to(call.q.dtype), out.to(call.q.dtype), lse.to(working_dtype(q.dtype))
    leading = list(call)[:BACKWARD_FIELDS]  # Torch 2.6 cannot compile a slice of a named tuple.
    arguments = *leading, *[x[None] if is_packed else x for x in results]
    with torch.no_grad():
        grads = _backward.dispatch(*[_without_gradient(x) for x in arguments])
    grad_q, grad_k, grad_v = (x.squeeze(0) if is_packed else x for x in grads)
    return grad_q, grad_k, grad_v


def _without_gradient(x: Any) -> Any:
    # A table of lengths must stay the same object, or the host would wait to read it again.
    return x.detach() if isinstance(x, Tensor) and x.is_floating_point() else x
