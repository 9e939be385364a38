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
from compat.backends._shared.attention import tiled
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.methods import Fused, Three
from compat.backends.cpu import backend

_NOTE = (
    "torch's fused kernel, or else plain tiles for a cap, dropout, or a table that needs a gradient"
)
# Without these instructions, torch's kernel trains ten times as fast on float32 copies.
_NATIVE_DTYPES = (torch.bfloat16,) if cpu_multiplies_bfloat16() else ()


class _TorchKernel(Fused):
    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        super().__init__(call, dtype, CPU_ATTENTION_TAKES_GROUPS, depth_step=1)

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


tiled.FUSED_METHODS["cpu"] = _TorchKernel


def _rounds_factors(q: Tensor, *others: Any) -> bool:
    return q.dtype in _NATIVE_DTYPES


def _dtype_for(q: Tensor) -> torch.dtype:
    return q.dtype if _rounds_factors(q) else working_dtype(q.dtype)


@backend.kernel("attention", uses_tf32=_rounds_factors, note=_NOTE)
def attention(q: Tensor, *others: Any) -> tuple[Tensor, Tensor | None]:
    return tiled.attention(q, *others, fused="cpu", dtype=_dtype_for(q))


@backend.kernel("attention_backward", uses_tf32=_rounds_factors, note=_NOTE)
def attention_backward(q: Tensor, *others: Any) -> Three:
    return tiled.attention_backward(q, *others, fused="cpu", dtype=_dtype_for(q))
