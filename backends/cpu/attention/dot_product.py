"""Attention on torch's fused CPU kernel, which is given only the keys that a tile can see."""

from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._base.torch_private import (
    CPU_ATTENTION_TAKES_GROUPS,
    cpu_attention,
    cpu_attention_backward,
    cpu_multiplies_bfloat16,
)
from compat.backends._shared.attention import ops
from compat.backends._shared.attention.call import BACKWARD_FIELDS, Call
from compat.backends._shared.attention.engine import ENGINES, Three
from compat.backends._shared.attention.fused import Fused
from compat.backends._shared.attention.plain import PLAIN
from compat.backends.cpu import backend

_NOTE = (
    "torch's fused kernel, or else plain tiles for a cap, dropout, or a table that needs a gradient"
)
# Without these instructions, torch's kernel trains ten times as fast on float32 copies.
_NATIVE_DTYPES = (torch.bfloat16,) if cpu_multiplies_bfloat16() else ()


class _TorchKernel(Fused):
    takes_groups = CPU_ATTENTION_TAKES_GROUPS
    alignment = 1

    def kernel(self, inputs: Three, offsets: Tensor | None, causal: bool) -> tuple[Tensor, Tensor]:
        out, lse = cpu_attention(*inputs, 0.0, causal, **self._options(offsets))
        return out, lse

    def kernel_backward(
        self, inputs: Three, offsets: Tensor | None, causal: bool, results: Three
    ) -> Three:
        out, lse, grad_out = results
        grads: Three = cpu_attention_backward(
            grad_out, *inputs, out, lse, 0.0, causal, **self._options(offsets)
        )
        return grads

    def _options(self, offsets: Tensor | None) -> dict[str, Any]:
        if offsets is not None and offsets.stride(3) != 1:
            offsets = offsets.clone(memory_format=torch.contiguous_format)
        return {"attn_mask": offsets, "scale": self.call.scale}


ENGINES["cpu"] = _TorchKernel


def _rounds_factors(q: Tensor, *others: Any) -> bool:
    return q.dtype in _NATIVE_DTYPES


def _fits_as_it_is(call: Call) -> bool:
    """Tell whether torch's kernel can have the call whole, which spares a short one much time."""
    q, k, v = call[:3]
    if call.dropout or not call.is_plain() or not (q.numel() and k.numel()):
        return False
    has_its_heads = _TorchKernel.takes_groups or q.shape[2] == k.shape[2]
    has_its_dtype = q.dtype.itemsize > 2 or _rounds_factors(q)
    return bool(has_its_heads and has_its_dtype and q.shape[3] == v.shape[3])


def _engine_for(call: Call) -> tuple[str, torch.dtype]:
    wide = working_dtype(call.q.dtype)
    if call.needs_scores():
        return PLAIN, wide
    return "cpu", call.q.dtype if _rounds_factors(call.q) else wide


@backend.kernel("attention", uses_tf32=_rounds_factors, note=_NOTE)
def attention(*args: Any) -> tuple[Tensor, Tensor | None]:
    call, with_lse = Call(*args[:-1]), args[-1]
    if with_lse or not _fits_as_it_is(call):
        return ops.attention(*_engine_for(call), *args)
    q, k, v = call.q.transpose(1, 2), call.k.transpose(1, 2), call.v.transpose(1, 2)
    out, _ = cpu_attention(q, k, v, 0.0, call.has_band(), scale=call.scale)
    return out.transpose(1, 2).contiguous(), None


@backend.kernel("attention_backward", uses_tf32=_rounds_factors, note=_NOTE)
def attention_backward(*args: Any) -> Three:
    return ops.attention_backward(*_engine_for(Call(*args[:BACKWARD_FIELDS])), *args)
