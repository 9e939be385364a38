"""Attention on a GPU, by whichever of torch's fused kernels fits the call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from compat._base.compiling import is_known
from compat._base.torch_private import FLASH_ATTENTION_IS_RECENT
from compat.backends import Limit
from compat.backends._shared.attention import flash, ops
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Three, fitted
from compat.backends._shared.attention.kernels import as_attention, as_attention_backward
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.aten import backend
from compat.backends.aten.attention._engines import EFFICIENT, FLASH

_DTYPES = (*flash.DTYPES, torch.float32)
_ALIGNMENT = 8
_MOST_FLASH_DEPTH = 192  # Past this, some GPUs lack the shared memory for backward.
_LIMITS = (
    NO_EMPTY_TENSOR,
    Limit("no cap", lambda softcap: not softcap),
    Limit(
        f"at most {flash.MOST_SEQUENCES:,} sequences",
        lambda q, cu_seqlens_q: flash.sequence_count(q, cu_seqlens_q) <= flash.MOST_SEQUENCES,
    ),
    Limit(
        "Ampere or later for bfloat16",
        lambda q: q.dtype != torch.bfloat16 or flash.runs_on(q.device),
    ),
)


def _fits_flash(call: Call, with_lse: bool) -> bool:
    if not FLASH_ATTENTION_IS_RECENT or call.q.dtype not in flash.DTYPES or call.has_tables():
        return False
    is_shallow = flash.needed_depth(call.q, call.v, with_lse) <= _MOST_FLASH_DEPTH
    return is_shallow and call.bottom_right and call.scale > 0 and flash.runs_on(call.q.device)


def _fits_public_function(call: Call, with_lse: bool) -> bool:
    """Tell whether it has a fused kernel for the call. It picks the best, such as cuDNN's."""
    q, k, v = call.q, call.k, call.v
    if with_lse or not call.is_plain() or q.shape[3] % _ALIGNMENT or v.shape[3] % _ALIGNMENT:
        return False
    if q.shape[2] == k.shape[2]:
        return bool(torch.backends.cuda.mem_efficient_sdp_enabled())
    # Only the flash kernel surely takes groups, and its causal mask needs a square.
    is_square = q.shape[3] == v.shape[3] and (not call.has_band() or q.shape[1] == k.shape[1])
    return is_square and _fits_flash(call, False) and bool(torch.backends.cuda.flash_sdp_enabled())


def _engine_for(call: Call, with_lse: bool) -> tuple[str, torch.dtype]:
    if _fits_flash(call, with_lse):
        return FLASH, call.q.dtype
    # This kernel takes its offsets in the dtype of the queries, which could spoil them.
    has_wide_bias = call.bias is not None and call.bias.dtype != call.q.dtype
    is_wide = has_wide_bias or call.alibi_slopes is not None
    return EFFICIENT, torch.float32 if is_wide else call.q.dtype


@as_attention
def _takes_its_dropout(call: Call, with_lse: bool) -> bool:
    return not call.dropout or _fits_public_function(call, with_lse) or _fits_flash(call, with_lse)


@as_attention
def _learns_no_table(call: Call, with_lse: bool) -> bool:
    return not call.learns_tables()


@backend.kernel(
    "attention",
    dtypes=_DTYPES,
    limits=[
        *_LIMITS,
        Limit("no gradient of a bias or of slopes", _learns_no_table),
        Limit("a plain call, or 16 bits and no table, for dropout", _takes_its_dropout),
    ],
)
@as_attention
def attention(call: Call, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    if not _fits_public_function(call, with_lse):
        return ops.attention(*_engine_for(call, with_lse), call, with_lse)
    inputs = [call.q, call.k, call.v]
    if not torch.compiler.is_compiling():  # A row that is not aligned would kill the device.
        inputs = [fitted(x, x.shape[3], _ALIGNMENT) for x in inputs]
    q, k, v = (x.transpose(1, 2) for x in inputs)
    is_grouped = not is_known(q.shape[1] == k.shape[1])
    options: dict[str, Any] = {"scale": call.scale, "enable_gqa": is_grouped}
    out = scaled_dot_product_attention(q, k, v, None, call.dropout, call.has_band(), **options)
    return out.transpose(1, 2).contiguous(), None


@backend.kernel("attention_backward", dtypes=_DTYPES, limits=_LIMITS)
@as_attention_backward
def attention_backward(call: Call, grad: Tensor, out: Tensor, lse: Tensor) -> Three:
    return ops.attention_backward(*_engine_for(call, False), call, grad, out, lse)
