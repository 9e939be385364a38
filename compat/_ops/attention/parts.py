"""Attention in parts: results over some of the keys, and a backward pass that is a call apart."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat._ops.attention.dot_product import attention, attention_backward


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


def drops_anything(dropout: float) -> bool:
    """Tell whether a chance of dropout is large enough to be told from 0. diffusers gives 1e-30."""
    return 1.0 - dropout != 1.0


def random_state(device: torch.device) -> Tensor:
    """Return the state from which attention on this device will draw its next dropout."""
    if device.type == "cpu":
        return torch.get_rng_state()
    state: Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def _set_random_state(state: Tensor, device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def _drawing_from(state: Tensor, device: torch.device) -> Iterator[None]:
    before = random_state(device)
    if (state.dtype, state.shape) != (before.dtype, before.shape):
        raise ValueError("rng_state must be the one that the forward pass returned")
    _set_random_state(state.cpu(), device)
    try:
        yield
    finally:
        _set_random_state(before, device)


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
    with torch.enable_grad(), _drawing_from(state, q.device):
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


def share_of_gradients(
    inputs: Sequence[Tensor],
    own_out: Tensor,
    own_lse: Tensor,
    grad: Tensor,
    out: Tensor,
    lse: Tensor,
) -> tuple[Tensor, ...]:
    """Return the gradients of one part's inputs, given `grad`, which is that of the whole `out`.

    `out` is the mean of each part's own result, weighted by that part's share of the softmax.
    """
    tokens = 0 if lse.dim() == 2 else 1  # Their axis in `out`. In `lse` it is the last.
    with torch.no_grad():
        share = (own_lse - lse).exp().masked_fill(lse.isinf(), 0).movedim(-1, tokens)
        of_out = widen(grad) * share.reshape(*out.shape[:-1], 1)
        of_lse = (of_out * (widen(own_out) - widen(out))).sum(-1).reshape(share.shape)
    upstream = of_out.to(own_out.dtype), of_lse.movedim(tokens, -1)
    return torch.autograd.grad([own_out, own_lse], inputs, upstream)


def write_into(name: str, buffer: Tensor | None, value: Tensor) -> Tensor:
    """Return `value`, or the caller's `buffer` once it holds it."""
    if buffer is None:
        return value
    check_floats(name, buffer, *value.shape)
    with torch.no_grad():
        return buffer.copy_(value)


def write_gradients(buffers: Sequence[Tensor | None], found: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradients of `q`, `k` and `v`, each in the caller's buffer if it has one."""
    if any(buffer is not None and buffer.dtype == torch.float32 for buffer in buffers):
        raise TypeError(
            "dq, dk and dv cannot be float32, as in the original: ring attention takes "
            "`.float()` of them for a copy, and would sum wrong gradients. Use 16 bits or float64"
        )
    return list(map(write_into, ("dq", "dk", "dv"), buffers, found))
