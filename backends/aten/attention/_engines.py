"""Torch's build of FlashAttention, and its memory-efficient kernel, as engines."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base import torch_private
from compat.backends._shared.attention.engine import ENGINES, Three, fitted
from compat.backends._shared.attention.flash import Flash, Launch
from compat.backends._shared.attention.fused import Fused

FLASH, EFFICIENT = "torch's flash", "torch's efficient"
_LSE_ALIGNMENT, _BIAS_ALIGNMENT = 32, 16


class _Flash(Flash):
    def kernel(self, inputs: Three, launch: Launch) -> Three:
        out, lse, state, _, _ = torch_private.flash_attention(
            *inputs,
            *self._settings(launch),
            False,
            **self._options(launch),
            seqused_k=launch.keys_used,
        )
        return out, lse, state.view(torch.int64)

    def kernel_backward(
        self, inputs: Three, launch: Launch, results: Three, state: Tensor | None
    ) -> Three:
        out, lse, grad_out = results
        state = out.new_empty(2, dtype=torch.int64) if state is None else state
        states = state.view(torch.uint64), out.new_empty(0)
        grads: Three = torch_private.flash_attention_backward(
            grad_out, *inputs, out, lse, *self._settings(launch), *states, **self._options(launch)
        )
        return grads

    def _settings(self, launch: Launch) -> tuple[Any, ...]:
        starts = [None if side is None else side.starts for side in (launch.queries, launch.keys)]
        is_causal, _, _ = launch.masking()
        return *starts, launch.most_queries, launch.most_keys, self.call.dropout, is_causal

    def _options(self, launch: Launch) -> dict[str, Any]:
        _, left, right = launch.masking()
        return {"scale": self.call.scale, "window_size_left": left, "window_size_right": right}


class _Efficient(Fused):
    takes_groups = False
    alignment = 8

    def kernel(self, inputs: Three, offsets: Tensor | None, causal: bool) -> tuple[Tensor, Tensor]:
        out, lse, _, _ = torch_private.efficient_attention(
            *inputs, self._bias(inputs, offsets), True, 0.0, causal, scale=self.call.scale
        )
        return out, lse[..., : out.shape[2]]

    def kernel_backward(
        self, inputs: Three, offsets: Tensor | None, causal: bool, results: Three
    ) -> Three:
        out, lse, grad_out = results
        # The kernel reads `out` without its rows' stride, and the log-sum-exp in whole blocks.
        out = out.transpose(1, 2).contiguous().transpose(1, 2)
        lse = pad(lse, (0, -lse.shape[2] % _LSE_ALIGNMENT), value=torch.inf).contiguous()
        no_state = torch.zeros((), dtype=torch.int64, device="cpu")
        settings = no_state, no_state, 0.0, [True, True, True, False], causal
        bias = self._bias(inputs, offsets)
        grad_q, grad_k, grad_v, _ = torch_private.efficient_attention_backward(
            grad_out, *inputs, bias, out, lse, *settings, scale=self.call.scale
        )
        return grad_q, grad_k, grad_v

    def _bias(self, inputs: Three, offsets: Tensor | None) -> Tensor | None:
        if offsets is None:
            return None
        q, k, _ = inputs
        keys = k.shape[2]
        each_key = offsets.to(self.dtype).expand(*offsets.shape[:3], keys)
        return fitted(each_key, keys, _BIAS_ALIGNMENT)[..., :keys].expand(*q.shape[:3], keys)


ENGINES.update({FLASH: _Flash, EFFICIENT: _Efficient})
