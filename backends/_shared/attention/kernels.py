"""Gives the signatures of attention's two kernels to functions that take a `Call`."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

from compat.backends._shared.attention.call import Call

_Result = TypeVar("_Result")


def as_attention(run: Callable[[Call, bool], _Result]) -> Callable[..., _Result]:
    """Wrap `run(call, with_lse)` so that it takes the arguments of the op `attention`."""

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
        alibi_slopes: Tensor | None,
        softcap: float,
        bias: Tensor | None,
        mask: Tensor | None,
        dropout: float,
        with_lse: bool,
    ) -> _Result:
        lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
        others = *lengths, alibi_slopes, softcap, bias, mask, dropout
        return run(Call(q, k, v, scale, left, right, bottom_right, *others), with_lse)

    return attention


def as_attention_backward(
    run: Callable[[Call, Tensor, Tensor, Tensor], _Result],
) -> Callable[..., _Result]:
    """Wrap `run(call, grad, out, lse)` so that it takes those of `attention_backward`."""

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
        alibi_slopes: Tensor | None,
        softcap: float,
        grad: Tensor,
        out: Tensor,
        lse: Tensor,
    ) -> _Result:
        others = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, alibi_slopes, softcap
        return run(Call(q, k, v, scale, left, right, bottom_right, *others), grad, out, lse)

    return attention_backward
