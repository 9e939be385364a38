"""Attention in parts: results over some of the keys, and a backward pass that is a call apart."""

import math
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops.attention.dot_product import attention, attention_backward
from compat._ops.attention.dropout import drawing_from, drops_anything
from compat.backends._shared.attention.shares import share_of_gradients


def merged(outs: Tensor, lses: Tensor) -> tuple[Tensor, Tensor]:
    """Return attention over all keys, and its log-sum-exp, from attention over each part of them.

    `outs` is `[parts, ..., depth]`, and `lses` is `[parts, ...]`. A part whose log-sum-exp is
    infinite saw no key. Both results are in at least float32.
    """
    check_floating("the partial results", outs)
    check_floats("their log-sum-exps", lses, *outs.shape[:-1])
    check_same_device(outs=outs, lses=lses)
    is_empty = lses.isinf()
    sees_nothing = is_empty.all(0)
    # A finite value where all are empty keeps NaN out of the gradients.
    lses = widen(lses).masked_fill(is_empty, -math.inf).masked_fill(sees_nothing, 0)
    out = (widen(outs).masked_fill(is_empty[..., None], 0) * lses.softmax(0)[..., None]).sum(0)
    return out, lses.logsumexp(0).masked_fill(sees_nothing, -math.inf)


def row_products(grad: Tensor, out: Tensor) -> Tensor:
    """Return each query's dot product of its result with its gradient, in the form of `lse`."""
    return (widen(grad.detach()) * widen(out.detach())).sum(-1).mT


def gradients(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    dropout: float,
    state: Tensor | None,
    **options: Any,
) -> tuple[Tensor, ...]:
    """Return what `attention_backward` does, after a call with `dropout` from the random `state`.

    Here too, `out` and `lse` may come from attention over more keys than these.
    """
    if not drops_anything(dropout):
        return attention_backward(grad, q, k, v, out, lse, **options)
    if state is None:
        raise ValueError("with dropout, the backward pass needs the forward pass's rng_state")
    with torch.enable_grad(), drawing_from(state, q.device):
        inputs = (
            q.detach().requires_grad_(),
            k.detach().requires_grad_(),
            v.detach().requires_grad_(),
        )
        own_out, own_lse = attention(*inputs, dropout=dropout, with_lse=True, **options)
    check_floats("out", out, *own_out.shape)
    check_floats("dout", grad, *own_out.shape)
    check_floats("softmax_lse", lse, *own_lse.shape)
    return share_of_gradients(inputs, own_out, own_lse, grad, out, lse)
