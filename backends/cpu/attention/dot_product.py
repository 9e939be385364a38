"""Attention on torch's fused CPU kernel, which is given only the keys that a tile can see."""

from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.precision import working_dtype
from compat._base.torch_private import (
    CPU_ATTENTION_TAKES_GROUPS,
    cpu_attention,
    cpu_attention_backward,
    cpu_multiplies_bfloat16,
)
from compat.backends._shared.attention import ops
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import ENGINES, Results, Three
from compat.backends._shared.attention.fused import Fused
from compat.backends._shared.attention.kernels import as_attention, as_attention_backward
from compat.backends._shared.attention.plain import PLAIN
from compat.backends.cpu import backend

_NOTE = (
    "torch's fused kernel, or else plain tiles for a cap, dropout, or a table that needs a gradient"
)
# Without these instructions, torch's kernel trains ten times as fast on float32 copies.
_NATIVE_DTYPES = (torch.bfloat16,) if cpu_multiplies_bfloat16() else ()
_WIDEST_VECTOR = 16
_MOST_PRECISE_LSE = 2**16  # Up to this, float32 rounds away under 0.4% of a row's total.


def _mask_that_keeps_nan(k: Tensor) -> Tensor | None:
    """Return zeros for fewer keys than fill a vector, where the kernel would turn NaN into 0."""
    return None if is_known(k.shape[2] >= _WIDEST_VECTOR) else k.new_zeros(1, 1, 1, 1)


class _TorchKernel(Fused):
    takes_groups = CPU_ATTENTION_TAKES_GROUPS
    alignment = 1

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        backward = super().backward
        if self.call.bias is not None and _has_lost_a_total(results.lse):
            backward = ENGINES[PLAIN](self.call, results.lse.dtype).backward
        return backward(results, state, grad_slopes, grad_bias)

    def kernel(self, inputs: Three, offsets: Tensor | None, causal: bool) -> tuple[Tensor, Tensor]:
        offsets = _mask_that_keeps_nan(inputs[1]) if offsets is None else offsets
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


def _has_lost_a_total(lse: Tensor) -> bool:
    """Tell whether a query saw only keys with a huge bias. The kernel's gradients would be off."""
    saw_keys = lse != torch.finfo(lse.dtype).max
    return bool((saw_keys & (lse.abs() > _MOST_PRECISE_LSE)).any())


def _rounds_factors(q: Tensor, *others: Any) -> bool:
    return q.dtype in _NATIVE_DTYPES


def _fits_as_it_is(call: Call) -> bool:
    """Tell whether torch's kernel can have the call whole, which spares a short one much time."""
    q, k, v = call.q, call.k, call.v
    if call.dropout or not call.is_plain() or not (q.numel() and k.numel()):
        return False
    has_its_heads = _TorchKernel.takes_groups or q.shape[2] == k.shape[2]
    has_its_dtype = q.dtype.itemsize > 2 or _rounds_factors(q)
    return is_known(has_its_heads) and has_its_dtype and is_known(q.shape[3] == v.shape[3])


def _engine_for(call: Call) -> tuple[str, torch.dtype]:
    wide = working_dtype(call.q.dtype)
    if call.needs_scores():
        return PLAIN, wide
    return "cpu", call.q.dtype if _rounds_factors(call.q) else wide


@backend.kernel("attention", uses_tf32=_rounds_factors, note=_NOTE)
@as_attention
def attention(call: Call, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    if with_lse or not _fits_as_it_is(call):
        return ops.attention(*_engine_for(call), call, with_lse)
    q, k, v = call.q.transpose(1, 2), call.k.transpose(1, 2), call.v.transpose(1, 2)
    mask = _mask_that_keeps_nan(k)
    out, _ = cpu_attention(q, k, v, 0.0, call.has_band(), attn_mask=mask, scale=call.scale)
    return out.transpose(1, 2).contiguous(), None


@backend.kernel("attention_backward", uses_tf32=_rounds_factors, note=_NOTE)
@as_attention_backward
def attention_backward(call: Call, grad: Tensor, out: Tensor, lse: Tensor) -> Three:
    return ops.attention_backward(*_engine_for(call), call, grad, out, lse)
