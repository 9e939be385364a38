"""Attention by the installed flash_attn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends import Limit
from compat.backends._shared.attention import flash, ops
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import ENGINES, Three
from compat.backends._shared.attention.flash import Flash, Launch
from compat.backends._shared.attention.kernels import as_attention, as_attention_backward
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import flash_attn

_MOST_DEPTH = 256


class _Installed(Flash):
    def kernel(self, inputs: Three, launch: Launch) -> Three:
        interface = flash_attn["flash_attn_interface"]
        options = self._options(launch) | {"return_softmax": False}
        if launch.queries is None:
            out, lse, _, state = interface._flash_attn_forward(*inputs, **options)
        else:
            out, lse, _, state = interface._flash_attn_varlen_forward(
                *inputs, **options, seqused_k=launch.keys_used
            )
        return out, lse, state

    def kernel_backward(
        self, inputs: Three, launch: Launch, results: Three, state: Tensor | None
    ) -> Three:
        interface = flash_attn["flash_attn_interface"]
        is_batched = launch.queries is None
        run = (
            interface._flash_attn_backward if is_batched else interface._flash_attn_varlen_backward
        )
        out, lse, grad_out = results
        grad_q, grad_k, grad_v = (x.new_empty(x.shape) for x in inputs)
        options = self._options(launch)
        options |= {"deterministic": torch.are_deterministic_algorithms_enabled()}
        run(grad_out, *inputs, out, lse, grad_q, grad_k, grad_v, **options, rng_state=state)
        return grad_q, grad_k, grad_v

    def _options(self, launch: Launch) -> dict[str, Any]:
        call, slopes = self.call, self.call.alibi_slopes
        causal, left, right = launch.masking()
        options = {
            "dropout_p": call.dropout,
            "softmax_scale": call.scale,
            "causal": causal,
            "window_size_left": left,
            "window_size_right": right,
            "softcap": call.softcap,
            "alibi_slopes": None if slopes is None else slopes.squeeze(0).contiguous(),
        }
        if launch.queries is None or launch.keys is None:
            return options
        starts = {"cu_seqlens_q": launch.queries.starts, "cu_seqlens_k": launch.keys.starts}
        most = {"max_seqlen_q": launch.most_queries, "max_seqlen_k": launch.most_keys}
        return options | starts | most


ENGINES["flash_attn"] = _Installed


@outside_the_graph
def _has_our_signatures() -> bool:
    return Version("2.7") <= Version(flash_attn[""].__version__) < Version("3")


def _declines(*_: Any) -> Iterator[str]:
    if not _has_our_signatures():
        yield "only flash_attn 2.7 and its successors in release 2 have these signatures"


def _has_no_learnt_slopes(alibi_slopes: Tensor | None) -> bool:
    return alibi_slopes is None or not (alibi_slopes.requires_grad and torch.is_grad_enabled())


_LIMITS = (
    NO_EMPTY_TENSOR,
    Limit("the bottom right's alignment", lambda bottom_right: bottom_right),
    Limit("a positive scale", lambda scale: scale > 0),
    Limit("slopes without a gradient", _has_no_learnt_slopes),
    Limit(
        f"at most {flash.MOST_SEQUENCES:,} sequences",
        lambda q, cu_seqlens_q: flash.sequence_count(q, cu_seqlens_q) <= flash.MOST_SEQUENCES,
    ),
    Limit("a GPU from Ampere on", lambda q: flash.runs_on(q.device)),
)
_DEPTH = f"a depth of at most {_MOST_DEPTH}"
_kernel = partial(backend.kernel, needs=flash_attn, dtypes=flash.DTYPES, declines=_declines)


@_kernel(
    "attention",
    limits=[
        Limit("no bias or mask", lambda bias, mask: bias is None and mask is None),
        Limit("no dropout beside a cap", lambda softcap, dropout: not (softcap and dropout)),
        Limit(_DEPTH, lambda q, v, with_lse: flash.needed_depth(q, v, with_lse) <= _MOST_DEPTH),
        *_LIMITS,
    ],
)
@as_attention
def attention(call: Call, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    return ops.attention("flash_attn", call.q.dtype, call, with_lse)


@_kernel(
    "attention_backward",
    limits=[Limit(_DEPTH, lambda q, v: flash.needed_depth(q, v, False) <= _MOST_DEPTH), *_LIMITS],
)
@as_attention_backward
def attention_backward(call: Call, grad: Tensor, out: Tensor, lse: Tensor) -> Three:
    return ops.attention_backward("flash_attn", call.q.dtype, call, grad, out, lse)
